"""Reads transcripts back: as records, or folded into a task."""

import logging
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from tokentee.events import Done, Error, Event
from tokentee.message import DATA_IN_PARTS, DATA_KEPT, Message, Task
from tokentee_core.budget import Loan
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.entries import DONE, is_plain_data, pack, unpack
from tokentee_core.errors import task_not_found
from tokentee_core.store.codec import reading
from tokentee_core.store.codec.reading import RecordParser, UnreadableRecord
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import BULK_BYTES, SMALL_BYTES, Partition
from tokentee_core.store.records import About, Record, Slice, StoredTask

log = logging.getLogger(__name__)

TASKS_AT_ONCE = 100
_UNREADABLE = Done("failed", error=Error("state_lost", "What Redis holds of this task cannot be read."))


class Rewritten(Exception):
    """Redis lost or erased a transcript while it was being read."""


async def records(partition: Partition, part: Slice, memory: Loan | None = None) -> AsyncIterator[list[Record]]:
    """Yields a page at a time, so that a long answer neither fills memory nor holds up others.

    An event that is larger than a page has to be held whole, and is charged to `memory`.
    """
    parser, page, position = RecordParser(part), part.first_bytes, part.start
    try:
        while (position := position + len(page)) < part.stop:
            if found := parser.feed(page):
                await yield_after_bulk(len(found[0][1]))
                yield found
            elif memory and len(page) == BULK_BYTES:
                await memory.take(part.stop - position)
                memory = None
            page = await partition.run_bulk(
                reading.read_transcript(part, position, min(position + BULK_BYTES, part.stop))
            )
            if not page:
                raise Rewritten
        found = parser.feed_last(page)
        await yield_after_bulk(len(found[0][1]) if found else 0)
        yield found
    except UnreadableRecord:
        yield [(*pack(_unreadable(part)), b"%d" % part.last)]


async def fold(partition: Partition, part: Slice) -> Message:
    message = Message()
    async for page in records(partition, part):
        # Of a flood of `data`, only those that a view can hold are decoded.
        data_left = sum(is_plain_data(body) for _, body, _ in page) if len(page) > DATA_KEPT else 0
        for head, body, _ in page:
            if data_left > DATA_KEPT and is_plain_data(body):
                data_left -= 1
                if message.data_count >= DATA_IN_PARTS:
                    message.skip_data()
                    continue
            message.apply(_event_of(part, head, body))
            if message.done:
                break
    return message


async def as_snapshot(partition: Partition, part: Slice) -> AsyncIterator[list[Record]]:
    yield _snapshot_and_done(await fold(partition, part), part)


async def as_snapshot_and_rest(partition: Partition, part: Slice) -> AsyncIterator[list[Record]]:
    """Leaves nothing out: the snapshot ends where its view of `data` is full, and the other events follow it."""
    message, pages, folded_to = Message(keeps_all=True), records(partition, part), b""
    async for page in pages:
        for position, (head, body, entry) in enumerate(page):
            if message.done:
                break
            if message.data_count >= DATA_KEPT and head != DONE:
                yield [(*pack(message.snapshot()), folded_to), *page[position:]]
                async for rest in pages:
                    yield rest
                return
            message.apply(_event_of(part, head, body))
            folded_to = entry
    yield _snapshot_and_done(message, part)


def _snapshot_and_done(message: Message, part: Slice) -> list[Record]:
    if message.done:
        return [(*pack(message.snapshot()), b"%d" % (part.last - 1)), (*pack(message.done), b"%d" % part.last)]
    return [(*pack(message.snapshot()), b"%d" % part.last)]


def _event_of(part: Slice, head: bytes, body: bytes) -> Event:
    try:
        return unpack(head, body)
    except msgspec.DecodeError, UnicodeError:
        return _unreadable(part)


def _unreadable(part: Slice) -> Done:
    log.error("a task's transcript cannot be read", extra={"fields": {"taskId": part.task_id.decode()}})
    return _UNREADABLE


async def read_task(
    store: Store, tenant: str, task_id: str, *, watching: bool = False, memory: Loan | None = None
) -> Task | None:
    """The transcript's length is charged to `memory` before it is read."""
    partition = store.partition_of(task_id)
    call = reading.read_tasks(tenant, [task_id], watching, SMALL_BYTES)
    while found := (await partition.run_durably(call, if_=_has_end))[1]:
        if memory:
            await memory.take(found[0].part.stop)
        if task := await _folded(partition, found[0]):
            return task
        memory = None
    return None


async def require_task(
    store: Store, tenant: str, task_id: str, *, watching: bool = False, memory: Loan | None = None
) -> Task:
    if task := await read_task(store, tenant, task_id, watching=watching, memory=memory):
        return task
    raise task_not_found()


async def read_tasks(
    store: Store, tenant: str, task_ids: Sequence[str], *, watching: bool = False, memory: Loan | None = None
) -> AsyncIterator[Task]:
    """They must be of one partition. It leaves out those that no longer exist, and charges each to `memory` in turn."""
    position = 0
    while some := task_ids[position : position + TASKS_AT_ONCE]:
        partition = store.partition_of(some[0])
        read = partial(partition.run_bulk, reading.read_tasks(tenant, some, watching, BULK_BYTES))
        count, found = await partition.durably(read, if_=_has_end)
        position += count
        for stored in found:
            task_id = stored.part.task_id.decode()
            if memory:
                memory.give_back()
                await memory.take(stored.part.stop)
            if task := await _folded(partition, stored) or await read_task(store, tenant, task_id):
                yield task


def _has_end(page: tuple[int, list[StoredTask]]) -> bool:
    return any(stored.part.ended for stored in page[1])


async def _folded(partition: Partition, stored: StoredTask) -> Task | None:
    """Returns None if the transcript was rewritten meanwhile."""
    part = stored.part
    try:
        message = await fold(partition, part)
    except Rewritten:
        return None
    end = message.done or Done(stored.status, provider_data=msgspec.json.decode(stored.provider_data))
    task = describe_task(part.task_id.decode(), part.about, message, end, stored.attempt, part.created, part.ended)
    task.answered_by, task.continued = stored.history.answered_by or task.answered_by, stored.history.continued
    return task


def describe_task(
    task_id: str, about: About, message: Message, end: Done, attempt: int, created: int, ended: int
) -> Task:
    return Task(
        task_id=task_id,
        msg_id=about.msg_id,
        channel=about.channel,
        upstream=about.upstream,
        user=about.user,
        attempt=attempt,
        answered_by=about.upstream if attempt else None,
        created_at=timestamp(created),
        finished_at=timestamp(ended) if ended else None,
        **msgspec.structs.asdict(message.snapshot()),
        **msgspec.structs.asdict(end),
    )


def timestamp(event_id: int) -> str:
    return datetime.fromtimestamp(event_id / 1e6, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
