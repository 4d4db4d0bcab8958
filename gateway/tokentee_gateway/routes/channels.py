"""/v1/channels"""

from msgspec import Struct
from starlette.types import ASGIApp

from tokentee.errors import invalid
from tokentee.message import Task
from tokentee.store import tasks
from tokentee.store.reading import TASK_ID, read_tasks
from tokentee.store.topics import topic_of
from tokentee_gateway.http import Call, Endpoint, checked_name, json_response
from tokentee_gateway.routes.streams import format_of, open_stream

LONGEST_PAGE = 100


class Page(Struct):
    tasks: list[Task]
    next: str | None


class Bubble(Struct):
    tasks: list[Task]


async def list_tasks(call: Call) -> ASGIApp:
    channel, query = call.name("channel"), call.request.query_params
    call.access.require_channel("read", channel)
    after, limit = query.get("after", ""), query.get("limit", str(LONGEST_PAGE))
    if after and not TASK_ID.fullmatch(after):
        raise invalid("after must be a taskId, such as `next` of the page before.")
    if limit not in map(str, range(1, LONGEST_PAGE + 1)):
        raise invalid(f"limit must be a whole number from 1 to {LONGEST_PAGE}.")
    size = int(limit)
    ids = await tasks.list_channel(call.store, call.access.tenant, channel, after, size + 1)
    found = await read_tasks(call.store, call.access.tenant, ids[:size], watching=True)
    return json_response(Page(list(map(call.shown, found)), ids[size - 1] if len(ids) > size else None))


async def events(call: Call) -> ASGIApp:
    channel, msg_id = call.name("channel"), call.request.query_params.get("msgId")
    call.access.require_channel("read", channel)
    topic = topic_of(call.access.tenant, channel, None if msg_id is None else checked_name("msgId", msg_id))
    return open_stream(call, topic, format_of(call, of_channel=True))


async def cancel(call: Call) -> ASGIApp:
    channel, access = call.name("channel"), call.access
    access.require_channel("cancel", channel)
    ids = await tasks.cancel_bubble(call.store, access.tenant, channel, call.name("msgId"), by_token=bool(access.token))
    found = sorted(await read_tasks(call.store, access.tenant, ids), key=lambda task: task.step)
    return json_response(Bubble(list(map(call.shown, found))))


ENDPOINTS: list[Endpoint] = [
    ("GET", "/v1/channels/{channel}/events", events),
    ("GET", "/v1/channels/{channel}", list_tasks),
    ("POST", "/v1/channels/{channel}/messages/{msgId}/cancel", cancel),
]
