"""The settings of one upstream."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
SEGMENT = re.compile(r"(?!\.+\Z)[A-Za-z0-9._:@~-]{1,256}")
"""What a client or an upstream may put into a URL's path."""


class Upstream(Struct, forbid_unknown_fields=True, kw_only=True):
    """Only types are checked here. Workers check the rest, since a gateway may have none of it."""

    name: str = "default"
    """Of its table. It is no setting."""
    url: str = ""
    kind: str = "openai"
    """The name of a module in tokentee_workers.providers."""

    key: str | None = None
    key_env: str | None = None
    key_file: str | None = None
    key_header: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    proxy: str | None = None
    ca_file: str | None = None

    defaults: dict[str, Any] = {}
    overrides: dict[str, Any] = {}

    connect_timeout: Seconds = 10
    silence_timeout: Seconds = 900
    task_timeout: Seconds = 86400
    retries: Annotated[int, Meta(ge=0, le=20)] = 3
    restart: bool | None = None

    include_usage: bool = True
    app: Literal["chat", "workflow", "completion"] | None = None
    text_event: str | None = None
    text_path: str | None = None
    ends_with_body: bool = False

    @property
    def restarts(self) -> bool:
        """Whether a call may be made again after its worker died. Dify apps and users' agents can have side effects."""
        return self.kind not in ("dify", "sse") if self.restart is None else self.restart

    def where(self, setting: str) -> str:
        """Names one of its settings, for a message."""
        variable = f" (or TOKENTEE_UPSTREAM_{setting.upper()})" if self.name == "default" else ""
        return f"{setting} in [upstreams.{self.name}]{variable}"


class Offer(Struct):
    """What workers announce of an upstream: enough for a gateway to refuse a bad submit, and nothing secret."""

    kind: str
    params: list[str] = []
    """The placeholders in its URL."""
    model: str | None = None
    """The model that its defaults or overrides name."""
    served: bool = True
    """Whether any worker serves it now."""
