"""Finding a tenant's stored tasks, and what has happened to one."""

from collections import defaultdict
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from starlette.types import ASGIApp

from tokentee.events import Status
from tokentee.message import Task
from tokentee_core.errors import invalid
from tokentee_core.store.codec.searching import Filter
from tokentee_core.store.partition import Partition
from tokentee_core.store.search import NEWEST, search
from tokentee_core.store.timeline import Moment, read_timeline
from tokentee_core.store.topics import TASK_ID, topic_of, user_topic
from tokentee_core.store.transcripts import read_tasks
from tokentee_gateway.api.channels import LONGEST_PAGE
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Json, Operations, parameters_of

LONGEST_TEXT = 200
_LEFT_OUT = {"eventsUrl", "reasoning", "toolCalls", "sources", "data", "parts", "providerData", "metadata"}
_LEFT_OUT |= {"dataOmitted", "partsOmitted"}

operations = Operations()


class Query(Struct, rename="camel", forbid_unknown_fields=True):
    status: Annotated[Status | None, Meta(description="Only tasks with this status.")] = None
    channel: Annotated[str | None, Meta(description="Only this channel's.")] = None
    msg_id: Annotated[str | None, Meta(description="Only those with this msgId.")] = None
    user: Annotated[str | None, Meta(description="Only this user's.")] = None
    upstream: Annotated[str | None, Meta(description="Only those submitted to this upstream.")] = None
    task_id: Annotated[str | None, Meta(description="Up to 100 ids, with commas between, in place of the above.")] = (
        None
    )
    after: Annotated[int, Meta(ge=1, le=NEWEST, description="`next` of the page before.")] = NEWEST
    limit: Annotated[int, Meta(ge=1, le=LONGEST_PAGE, description="Tasks in a page.")] = 50


@operations.add(
    "GET",
    "/v1/tasks",
    "searchTasks",
    "The tenant's stored tasks that match, newest first and in brief.",
    replies={200: Json},
    parameters=parameters_of(Query),
)
async def search_tasks(context: Context) -> ASGIApp:
    context.access.require_key()
    query, tenant = context.query(Query), context.access.tenant
    channel, user = query.channel and topic_of(tenant, query.channel), query.user and user_topic(tenant, query.user)
    wanted = Filter(query.status, channel, query.msg_id, user, query.upstream)
    if query.task_id:
        task_ids, following = list(dict.fromkeys(query.task_id.split(","))), None
        if wanted != Filter() or len(task_ids) > LONGEST_PAGE or not all(map(TASK_ID.fullmatch, task_ids)):
            raise invalid(f"taskId takes up to {LONGEST_PAGE} ids of tasks, and no other filter beside it.")
    else:
        task_ids, following = await search(context.store, tenant, wanted, query.after, query.limit)
    summaries = await _summaries(context, task_ids)
    # A task may have ended, or have been erased, between being found and being read.
    found = [each for each in map(summaries.get, task_ids) if each and query.status in (None, each["status"])]
    return json_response({"tasks": found, "next": following and str(following)})


class Timeline(Struct):
    timeline: list[Moment]


@operations.add(
    "GET", "/v1/tasks/{taskId}/timeline", "getTimeline", "What happened to the task, and when.", replies={200: Timeline}
)
async def timeline(context: Context) -> ASGIApp:
    context.access.require_key()
    return json_response(Timeline(await read_timeline(context.store, context.access.tenant, context.task_id())))


async def _summaries(context: Context, task_ids: list[str]) -> dict[str, Json]:
    by_partition: defaultdict[Partition, list[str]] = defaultdict(list)
    for task_id in task_ids:
        by_partition[context.store.partition_of(task_id)].append(task_id)
    with context.reply_memory as memory:
        return {
            task.task_id: _summary(task)
            for its_ids in by_partition.values()
            async for task in read_tasks(context.store, context.access.tenant, its_ids, memory=memory)
        }


def _summary(task: Task) -> Json:
    fields = {name: value for name, value in msgspec.to_builtins(task).items() if name not in _LEFT_OUT}
    return fields | {"text": task.text if len(task.text) <= LONGEST_TEXT else task.text[: LONGEST_TEXT - 1] + "…"}
