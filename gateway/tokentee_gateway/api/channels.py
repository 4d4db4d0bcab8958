"""/v1/channels"""

from bisect import bisect
from itertools import accumulate

from msgspec import Struct
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.message import Task
from tokentee_core.errors import invalid
from tokentee_core.store import tasks
from tokentee_core.store.erasing import erase_channel
from tokentee_core.store.records import SizedTask
from tokentee_core.store.topics import TASK_ID, topic_of
from tokentee_core.store.transcripts import read_tasks
from tokentee_gateway.api.formats import CHANNEL_FORMATS, format_of, format_parameter
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context, checked_name
from tokentee_gateway.routing.operation import EVENT_STREAMS, Operations, parameter
from tokentee_gateway.routing.streams import RESUME_PARAMETERS, open_stream
from tokentee_gateway.routing.submit import LOOK_UPS_OF

LONGEST_PAGE = 100
ORDERS = ("oldest", "newest")
PAGE_BYTES = 1 << 20
BUBBLE_BYTES = 1 << 22
TASK_OVERHEAD = 1 << 10
"""What a task takes in a reply besides its content."""

operations = Operations()


class Page(Struct):
    tasks: list[Task]
    next: str | None


class Bubble(Struct, omit_defaults=True):
    tasks: list[Task]
    omitted: int = 0
    """How many later steps did not fit."""


@operations.add(
    "GET",
    "/v1/channels/{channel}/events",
    "streamChannel",
    "Events of all the channel's tasks. The stream stays open.",
    replies={200: None},
    parameters=(
        *RESUME_PARAMETERS,
        format_parameter(CHANNEL_FORMATS),
        parameter("query", "msgId", "Only this bubble."),
    ),
    media_types=EVENT_STREAMS,
)
async def events(context: Context) -> ASGIApp:
    channel, msg_id = context.name("channel"), context.request.query_params.get("msgId")
    context.access.require_channel("read", channel)
    topic = topic_of(context.access.tenant, channel, None if msg_id is None else checked_name("msgId", msg_id))
    return open_stream(context, topic, format_of(context, CHANNEL_FORMATS))


@operations.add(
    "GET",
    "/v1/channels/{channel}",
    "listChannel",
    "The channel's tasks.",
    replies={200: Page},
    parameters=(
        parameter("query", "after", "`next` of the page before."),
        parameter("query", "order", "Which come first.", enum=ORDERS, default=ORDERS[0]),
        parameter("query", "limit", "Tasks in a page.", type="integer", minimum=1, maximum=LONGEST_PAGE),
    ),
)
async def list_tasks(context: Context) -> ASGIApp:
    channel, query = context.name("channel"), context.request.query_params
    context.access.require_channel("read", channel)
    after, limit = query.get("after", ""), query.get("limit", str(LONGEST_PAGE))
    if after and not TASK_ID.fullmatch(after):
        raise invalid("after must be a taskId, such as `next` of the page before.")
    if limit not in map(str, range(1, LONGEST_PAGE + 1)):
        raise invalid(f"limit must be a whole number from 1 to {LONGEST_PAGE}.")
    if (order := query.get("order", ORDERS[0])) not in ORDERS:
        raise invalid(f"order must be {' or '.join(ORDERS)}.")
    size = int(limit)
    listed = await tasks.list_channel(
        context.store, context.access.tenant, channel, after, size + 1, newest_first=order == "newest"
    )
    count, found = await _read_first(context, listed[:size], PAGE_BYTES, watching=True)
    return json_response(Page(found, listed[count - 1].task_id if len(listed) > count else None))


@operations.add(
    "DELETE", "/v1/channels/{channel}", "deleteChannel", "Cancel and erase the channel's tasks.", replies={204: None}
)
async def delete(context: Context) -> ASGIApp:
    context.access.require_key()
    for channel in (context.name("channel"), LOOK_UPS_OF + context.name("channel")):
        await erase_channel(context.store, context.access.tenant, channel)
    return Response(status_code=204)


async def _read_first(
    context: Context, listed: list[SizedTask], most_bytes: int, *, watching: bool = False
) -> tuple[int, list[Task]]:
    """Reads as many as fit, and at least one. Returns how many that are, and those that still exist."""
    sums = list(accumulate(task.size + TASK_OVERHEAD for task in listed))
    task_ids = [task.task_id for task in listed[: bisect(sums, most_bytes) or 1]]
    await context.reply_memory.take(sum(task.size for task in listed[: len(task_ids)]))
    found = read_tasks(context.store, context.access.tenant, task_ids, watching=watching)
    return len(task_ids), [context.shown(task) async for task in found]


@operations.add(
    "POST",
    "/v1/channels/{channel}/messages/{msgId}/cancel",
    "cancelMessage",
    "Cancel every step of a bubble, also those of the next ten minutes.",
    replies={200: Bubble},
)
async def cancel(context: Context) -> ASGIApp:
    channel, access = context.name("channel"), context.access
    access.require_channel("cancel", channel)
    msg_id = context.name("msgId")
    steps = await tasks.cancel_bubble(context.store, access.tenant, channel, msg_id, by_token=bool(access.token))
    count, found = await _read_first(context, steps, BUBBLE_BYTES)
    return json_response(Bubble(found, len(steps) - count))
