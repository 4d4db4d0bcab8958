"""Removes from an upstream's error what it quotes of the request, since viewers must not see a request."""

import re

from tokentee_core.entries import to_json

SHORTEST_QUOTE, STEP = 24, 4
SEARCHED = 1 << 16
"""So many bytes at each end of a request. Its prompt is there, and what lies between in a larger one is files."""

_PROSE = re.compile(r" .* |[^\0-\x7f]")
"""A long name, such as a model's, says what is wrong and has to stay."""


def without_quotes(message: str, request: bytes) -> str:
    searched = request if len(request) <= 2 * SEARCHED else request[:SEARCHED] + request[-SEARCHED:]
    kept, quote_end = [], -1
    for at in range(0, len(message), STEP):
        piece = message[at : at + SHORTEST_QUOTE]
        if len(piece) == SHORTEST_QUOTE and _PROSE.search(piece) and to_json(piece)[1:-1] in searched:
            kept.append("[removed]" if at > quote_end else "")
            quote_end = at + SHORTEST_QUOTE
        elif at >= quote_end:
            kept.append(piece[:STEP])
    return "".join(kept)
