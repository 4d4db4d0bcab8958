"""The settings of one upstream."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Kind = Literal["openai", "responses", "anthropic", "gemini", "ollama", "dify", "sse"]


class Upstream(Struct, forbid_unknown_fields=True, kw_only=True):
    url: str
    kind: Kind = "openai"
    key: str | None = None
    defaults: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    connect_timeout: Seconds = 10
    silence_timeout: Seconds = 900
    task_timeout: Seconds = 86400
    retries: Annotated[int, Meta(ge=0, le=20)] = 3
    restart: bool | None = None

    @property
    def restarts(self) -> bool:
        """Whether a call may be made again after its worker died. Dify apps and users' agents can have side effects."""
        return self.kind not in ("dify", "sse") if self.restart is None else self.restart


class Offer(Struct):
    """What workers announce of an upstream: enough for a gateway to refuse a bad submit, and nothing secret."""

    kind: Kind
    params: list[str] = []
    """The placeholders in its URL."""
    model: str | None = None
    """The model that its defaults or overrides name."""
