"""/v1/tokens"""

from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins
from starlette.types import ASGIApp

from tokentee.errors import ApiError
from tokentee.tokens import Scope, expiry_after, mint_until
from tokentee.usage import Limits
from tokentee_core.errors import invalid
from tokentee_core.store.topics import TASK_ID
from tokentee_core.store.transcripts import timestamp
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context, checked_name
from tokentee_gateway.routing.operation import Operations
from tokentee_gateway.routing.submit import User


class NewToken(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    scopes: Annotated[list[Scope], Meta(min_length=1)]
    channel: str | None = None
    task_id: str | None = None
    ttl: Annotated[float, Meta(gt=0, le=30 * 86400)] = 3600
    upstreams: list[str] | None = None
    overrides: dict[str, Any] | None = None
    sub: User | None = None
    system: str | None = None
    limits: Limits | None = None


class Token(Struct, rename="camel"):
    token: str
    expires_at: str


operations = Operations()


@operations.add(
    "POST", "/v1/tokens", "mintToken", "Make a token for one channel or task.", replies={200: Token}, body=NewToken
)
async def create(context: Context) -> ASGIApp:
    access = context.access
    access.require_key()
    if access.key is None:
        message = "This gateway has no API keys, so it needs no token and cannot sign one. `tokentee key` makes a key."
        raise ApiError(403, "no_api_keys", message)
    new = await context.body(NewToken)
    if new.channel is not None:
        checked_name("channel", new.channel)
    if new.task_id is not None and not TASK_ID.fullmatch(new.task_id):
        raise invalid("taskId must be the id of a task.")
    expires = expiry_after(new.ttl)
    try:
        token = mint_until(access.key, access.tenant, expires, to_builtins(new))
    except ValueError as error:
        raise invalid(f"{error}.") from None
    return json_response(Token(token, timestamp(expires * 1_000_000)))
