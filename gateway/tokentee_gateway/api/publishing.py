"""The routes with which a publisher sends a task's events, and hears of its end."""

import asyncio
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.types import ASGIApp

from tokentee.errors import ApiError
from tokentee.events import Error, Snapshot
from tokentee.message import Message
from tokentee.published import MOST_BATCHES, MOST_EVENTS, BatchReply, Ending, Progress, Published, checked_event
from tokentee_core.concurrency import wait_for_event, yield_after_bulk
from tokentee_core.errors import Unavailable, invalid, task_not_found
from tokentee_core.store import publishing
from tokentee_core.store.codec.publishing import Outcome, PublishedState, parts_of_batch
from tokentee_core.store.publishing import PublishedBatch, Reach
from tokentee_core.store.records import Entry
from tokentee_core.store.topics import TASK_ID, end_topic
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Json, Operations, parameter

BATCHES_PER_TURN = 200
LONGEST_WAIT = 30
_IN_QUERY = {"batch", "publisher"}

operations = Operations()


class NewBatch(Struct, rename="camel", forbid_unknown_fields=True):
    task_id: str
    batch: Annotated[int, Meta(ge=1, lt=10**12)]
    events: list[Any]
    publisher: Annotated[str, Meta(max_length=64)] = ""


@operations.add(
    "POST",
    "/v1/events",
    "publishBatches",
    "Append a batch each to several published tasks. Each has its own outcome.",
    replies={200: list[BatchReply]},
    body=list[NewBatch],
)
async def publish_several(context: Context) -> ASGIApp:
    context.access.require_scope("publish")
    batches = await context.body(list[NewBatch])
    if len(batches) > MOST_BATCHES:
        raise ApiError(413, "too_many_events", f"A request has at most {MOST_BATCHES} batches.")
    if len({batch.task_id for batch in batches}) < len(batches):
        raise invalid("A request has at most one batch for each task.")
    return json_response([_reply(result) for result in await _publish(context, batches)])


def _reply(state: PublishedState | ApiError) -> BatchReply:
    if isinstance(state, ApiError):
        return BatchReply(refused=Error(state.code, state.message, state.status))
    if state.outcome is not Outcome.OK and (refusal := _refusal(state)):
        return BatchReply(batch=state.batch, refused=Error(refusal.code, refusal.message, refusal.status))
    return BatchReply(state.status, state.batch, state.error)


@operations.add(
    "POST",
    "/v1/tasks/{taskId}/events",
    "publishBatch",
    "Append events to a published task. An empty array keeps it alive.",
    replies={200: Progress},
    body=list[Json],
    parameters=(
        parameter("query", "batch", "It counts from 1.", type="integer", minimum=1) | {"required": True},
        parameter("query", "publisher", "The sender's name. A task takes batches under one name only."),
    ),
)
async def publish_one(context: Context) -> ASGIApp:
    context.access.require_scope("publish")
    query = context.request.query_params
    fields = {"taskId": context.task_id(), "events": []} | {name: query[name] for name in query.keys() & _IN_QUERY}
    try:
        batch = msgspec.convert(fields, NewBatch, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"{error}. Send ?batch=N, where N counts the task's batches from 1.") from None
    batch.events = await context.body(list[Any])
    (result,) = await _publish(context, [batch])
    return _progress(result)


def _progress(state: PublishedState | ApiError) -> ASGIApp:
    if isinstance(state, ApiError):
        raise state
    if refusal := _refusal(state):
        raise refusal
    return json_response(Progress(state.status, state.batch, state.error))


async def _publish(context: Context, batches: list[NewBatch]) -> list[PublishedState | ApiError]:
    if sum(len(batch.events) for batch in batches) > MOST_EVENTS:
        raise ApiError(413, "too_many_events", f"A request has at most {MOST_EVENTS} events. Send more batches.")
    checked: list[PublishedBatch | ApiError] = []
    for count, batch in enumerate(batches, 1):
        try:
            events = _checked_events(context, batch)
            if Snapshot in map(type, events):
                events = await _with_whole_snapshots(context, batch.task_id, events)
            parts = parts_of_batch(batch.task_id, batch.publisher, batch.batch, events)
            checked.append(PublishedBatch(batch.task_id, parts))
        except ApiError as error:
            checked.append(error)
        if not count % BATCHES_PER_TURN:
            await asyncio.sleep(0)
    await yield_after_bulk(context.request_memory.size)
    valid = [batch for batch in checked if not isinstance(batch, ApiError)]
    states = iter(await publishing.publish(context.store, _reach(context), valid))
    return [batch if isinstance(batch, ApiError) else next(states) for batch in checked]


def _reach(context: Context) -> Reach:
    return Reach(context.access.tenant, context.access.channel)


def _checked_events(context: Context, batch: NewBatch) -> list[Published]:
    if not TASK_ID.fullmatch(batch.task_id):
        raise task_not_found()
    context.access.require_unless_for_channel(batch.task_id)
    events: list[Published] = []
    for position, given in enumerate(batch.events):
        try:
            if events and type(events[-1]) is Ending:
                raise ValueError("Nothing may follow done")
            events.append(checked_event(given))
        except ValueError as error:
            raise ApiError(422, "invalid_event", f"events[{position}]: {error}. Nothing was stored.") from None
    return events


async def _with_whole_snapshots(context: Context, task_id: str, events: list[Published]) -> list[Published]:
    await context.access.require_task("publish", task_id)
    task = await context.read_task(task_id)
    return [_whole(event, task.step, task.metadata) if type(event) is Snapshot else event for event in events]


def _whole(given: Snapshot, step: int, metadata: Any) -> Snapshot:
    """Viewers take a snapshot as it is, so its views must agree with its parts, and its step with its task."""
    message = Message(keeps_all=True)
    message.apply(msgspec.structs.replace(given, step=step, metadata=metadata, data_omitted=0, parts_omitted=0))
    return message.snapshot()


def _refusal(state: PublishedState) -> ApiError | None:
    match state.outcome:
        case Outcome.MISSING:
            return task_not_found()
        case Outcome.NOT_PUBLISHED:
            return ApiError(409, "not_published", 'A worker runs this task. Open one with "publish": true.')
        case Outcome.TAKEN:
            return ApiError(409, "conflict", "Another publisher has this task.")
        case Outcome.GAP:
            return ApiError(409, "batch_gap", f"The last stored batch is {state.batch}. Send the one after it.")
        case Outcome.CHANGED:
            return ApiError(409, "conflict", "A part of this batch is stored. Send it again as it was.")
        case Outcome.LOST:
            return Unavailable("it lost a part of this batch")
        case Outcome.NOT_STARTED:
            message = "This task waits for its turn in its channel. Send events once its status is running."
            return ApiError(409, "not_started", message)
        case Outcome.SKIPS_CALL:
            message = "The index of a tool_call skips a number: it counts the task's calls from 0. Nothing was stored."
            return ApiError(422, "invalid_event", message)
    return None


class _Listener(asyncio.Event):
    """It is set when the task may have started or ended. Redis sends that news without a watch."""

    is_complete = True

    def deliver(self, entries: list[Entry]) -> None:
        self.set()

    def resync(self) -> None:
        self.set()


@operations.add(
    "GET",
    "/v1/tasks/{taskId}/status",
    "awaitEnd",
    "A published task's status, for its publisher. It does not count as watching.",
    replies={200: Progress},
    parameters=(
        parameter("query", "wait", "Seconds to wait for a change.", type="integer", minimum=0, maximum=LONGEST_WAIT),
    ),
)
async def status(context: Context) -> ASGIApp:
    access, hub, task_id = context.access, context.hub, context.task_id()
    access.require_scope("publish")
    access.require_unless_for_channel(task_id)
    wait, listener = context.request.query_params.get("wait", "0"), _Listener()
    if not re.fullmatch(r"[0-9]{1,2}", wait) or int(wait) > LONGEST_WAIT:
        raise invalid(f"wait must be a whole number from 0 to {LONGEST_WAIT}.")
    with hub.streaming(access, listener.set, is_viewer=False), hub.reading(end_topic(task_id), listener):
        state = await publishing.listen(context.store, _reach(context), task_id)
        if state.status in ("queued", "running") and await wait_for_event(listener, int(wait)):
            state = await publishing.listen(context.store, _reach(context), task_id)
    return _progress(state)
