"""/v1/usage and /v1/users"""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.usage import UsageByDay, UsageByUser
from tokentee_core.config.settings import MOST_USAGE_DAYS
from tokentee_core.errors import invalid
from tokentee_core.store.erasing import erase_user
from tokentee_core.store.quotas import read_spenders, read_usage
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Operations, parameters_of

operations = Operations()


class Query(Struct, forbid_unknown_fields=True):
    user: Annotated[str | None, Meta(description="Only this user's.")] = None
    days: Annotated[int, Meta(ge=1, le=MOST_USAGE_DAYS, description="How many, counting back from today.")] = 31


@operations.add(
    "GET",
    "/v1/usage",
    "getUsage",
    "Requests and tokens by day and upstream, newest first.",
    replies={200: UsageByDay},
    parameters=parameters_of(Query),
)
async def usage(context: Context) -> ASGIApp:
    context.access.require_key()
    query = context.query(Query)
    return json_response(UsageByDay(await read_usage(context.store, context.access.tenant, query.user, query.days)))


class Days(Struct, forbid_unknown_fields=True):
    days: Annotated[int, Meta(ge=1, le=92, description="How many, counting back from today.")] = 31


@operations.add(
    "GET",
    "/v1/usage/users",
    "listSpenders",
    "The ten users who have used most tokens.",
    replies={200: UsageByUser},
    parameters=parameters_of(Days),
)
async def spenders(context: Context) -> ASGIApp:
    context.access.require_key()
    days = context.query(Days).days
    return json_response(UsageByUser(await read_spenders(context.store, context.access.tenant, days, 10)))


# A user's name may hold a slash.
@operations.add(
    "DELETE", "/v1/users/{user:path}", "deleteUser", "Cancel and erase the user's tasks and usage.", replies={204: None}
)
async def delete(context: Context) -> ASGIApp:
    context.access.require_key()
    if not (user := context.request.path_params["user"]):
        raise invalid("The path must end in a user's name.")
    await erase_user(context.store, context.access.tenant, user)
    return Response(status_code=204)
