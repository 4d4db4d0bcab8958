"""How many tokens of output a budget has to keep free for a task."""

from typing import Any

from tokentee_core.announcement import Announcement
from tokentee_core.config.overrides import output_limit
from tokentee_gateway.auth.access import Access

WITHOUT_LIMIT = 32_768
MOST = 1_000_000
"""A page that names a larger limit must not thereby hold a whole tenant's budget."""


def most_output(access: Access, announced: Announcement, request: dict[str, Any]) -> int:
    """A limit that a token's holder names counts only upwards, since the upstream may not know that field."""
    asked = output_limit(request)
    limit = announced.output_limit or output_limit(access.overrides) or (None if access.token else asked)
    return min((limit or max(asked or 0, WITHOUT_LIMIT)) * announced.answers_asked_for(request), MOST)
