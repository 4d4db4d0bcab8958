"""What gateways and workers share of a pass-through: a call in a provider's own protocol, and the reply to it.

A task of this sort keeps the upstream's own bytes, its *reply*, beside its events.
"""

from typing import Any, Literal

from msgspec import Struct

BLOCK = 1 << 15
"""A reply is stored in blocks of this many bytes, each compressed once it is full."""


class Route(Struct, frozen=True, omit_defaults=True):
    """A path that an upstream serves. `{model}` and `{id}` stand for one segment."""

    method: str
    path: str
    api: str = ""
    """The kind whose protocol it speaks."""
    role: Literal["generate", "look_up", "stop", "join", "stop_chat"] = "generate"
    """A look-up generates no answer and touches nothing that the provider stores. Gateways answer the last three."""
    stream_field: str = "stream"
    streams: bool = False
    """Whether it streams if the request does not say."""
    renames: dict[str, str] = {}
    """The names that this route has for fields of another route of the same upstream."""
    channel_field: str = ""
    name_field: str = ""
    """The request fields, if any, that hold the task's channel and its msgId."""

    def is_streamed(self, request: dict[str, Any]) -> bool:
        asked = request.get(self.stream_field)
        return self.streams if asked is None else asked in (True, "streaming")

    def adapt(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Returns what applies here of some defaults or overrides, which were written for generating."""
        if self.role != "generate":
            return {name: value for name, value in settings.items() if name == "model" and self.method == "POST"}
        return {self.renames.get(name, name): value for name, value in settings.items() if name != self.stream_field}


class Dialect(Struct, frozen=True, omit_defaults=True):
    """What a gateway adds to a reply by itself, in one protocol's way."""

    error: str = '{"error":{"message":$message,"type":$code,"code":$code}}'
    """The placeholders are $message, $code and $status."""
    rate_limit_error: str = ""
    """It takes the place of `error` for a 429, if the protocol has a word of its own for that."""
    error_event: str = "data: $error\n\n"
    heartbeat: str = ": ping\n"
    """A comment has no blank line after it, since OpenAI's Python SDK takes that for an event."""
    stream_type: str = "text/event-stream"
    headers: tuple[str, ...] = ()
    """The request headers that travel with a call."""
    query: tuple[str, ...] = ()


class Call(Struct, array_like=True):
    route: Route
    path: str
    """That of the route with `{id}` filled in, and any query."""
    headers: dict[str, str]
    streams: bool
    caller: str
    """It is "key", or a digest of what a token forces. Only those with a key or the same digest get the reply."""

    @property
    def by_token(self) -> bool:
        return self.caller != "key"


class ReplyHead(Struct):
    attempt: int
    status: int
    headers: dict[str, str]
    streams: bool
