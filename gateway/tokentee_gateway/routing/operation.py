"""An operation is a route's handler together with what /openapi.json says of it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from starlette.types import ASGIApp

from tokentee_gateway.routing.context import Context

Json = dict[str, Any]
Handler = Callable[[Context], Awaitable[ASGIApp]]

EVENT_STREAMS = ("text/event-stream", "application/x-ndjson")


class Operation(NamedTuple):
    method: str
    path: str
    handler: Handler
    name: str
    summary: str
    replies: dict[int, Any]
    """The type of the JSON for each status, or None for a reply without JSON."""
    body: Any = None
    parameters: tuple[Json, ...] = ()
    media_types: tuple[str, ...] = ()
    """What a 200 can be besides JSON."""
    security: tuple[str, ...] = ()
    """The schemes of a credential that the handler checks itself."""

    @property
    def needs_credential(self) -> bool:
        """The path decides, so that no route of the API can be left open by mistake."""
        return self.path.startswith("/v1/")


class Operations(list[Operation]):
    def add(self, method: str, path: str, name: str, summary: str, **fields: Any) -> Callable[[Handler], Handler]:
        """Decorates a handler. `fields` are the other fields of Operation."""

        def decorate(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, name, summary, **fields))
            return handler

        return decorate


def parameters_of(query: type[Struct]) -> tuple[Json, ...]:
    (fields,) = msgspec.json.schema_components([query])[1].values()
    return tuple(
        {"in": "query", "name": name, "description": schema.pop("description"), "schema": schema}
        for name, schema in fields["properties"].items()
    )


def parameter(where: str, name: str, description: str, **schema: Any) -> Json:
    return {"in": where, "name": name, "description": description, "schema": {"type": "string"} | schema}
