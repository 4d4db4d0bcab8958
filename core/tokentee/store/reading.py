"""Reads transcripts back: the part that a viewer lacks, or a whole task."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple

import msgspec

from tokentee.entries import unpack
from tokentee.errors import task_not_found
from tokentee.events import Done, Status
from tokentee.message import Message, Task
from tokentee.store.partitions import Partition, Store
from tokentee.store.tasks import About, timestamp

PAGE = 1 << 18
TASKS_AT_ONCE = 500
TASK_ID = re.compile(r"[0-9a-f]{32}")

Record = list[bytes]
"""Head, body and id."""

_about = msgspec.json.Decoder(About).decode


class Rewritten(Exception):
    """Redis lost or erased a transcript while it was being read."""


class Slice(NamedTuple):
    """A stretch of one task's transcript."""

    task_id: bytes
    about: About
    status: Status
    attempt: int
    provider_data: bytes
    created: int
    ended: int
    """The id of `done`, or 0 if the slice does not reach it."""
    last: int
    logged: bool
    """False once the log has expired, and with it every resume point but `done`."""
    head: bytes
    """Of the record that `start` lies in."""
    start: int
    stop: int
    first_bytes: bytes


class Plan(NamedTuple):
    held: bool
    """Whether the log holds the ids that were asked for. If not, the slices are whole transcripts."""
    slices: list[Slice]


async def plan(
    store: Store,
    tenant: str,
    topic: str,
    after: int = 0,
    upto: int | None = None,
    *,
    whole: bool = False,
    reader: str = "",
) -> Plan | None:
    """None for a task that does not exist. lua/plan.lua explains the arguments."""
    partition, mode = store.partition_of(topic), "whole" if whole else ""
    span: tuple[int, int | str] = (after, "" if upto is None else upto)
    reply = await partition.run("plan", tenant, topic, *span, mode, reader)
    if reply is None:
        return None
    held, rows, left_over = reply
    slices = {row[0]: _slice(*row) for row in rows}
    left_over = [task_id for task_id in left_over if task_id not in slices]
    for start in range(0, len(left_over), TASKS_AT_ONCE):
        some = left_over[start : start + TASKS_AT_ONCE]
        _, rows, _ = await partition.run("plan", tenant, topic, *(span if held else (0, "")), mode, "", *some)
        slices |= {row[0]: _slice(*row) for row in rows}
    return Plan(bool(held), sorted(slices.values(), key=lambda part: part.created))


def _slice(task_id: bytes, about: bytes, status: Any, attempt: bytes, known: bytes, *rest: Any) -> Slice:
    created, ended, last = map(int, rest[:3])
    return Slice(task_id, _about(about), status.decode(), int(attempt), known, created, ended, last, *rest[3:])


async def records(partition: Partition, part: Slice) -> AsyncIterator[list[Record]]:
    """A page at a time, so that a long answer neither fills memory nor holds up others."""
    unread = [part.head, b"\t"] if part.start else []
    page, position = part.first_bytes, part.start
    while True:
        position += len(page)
        unread.append(page)
        if position >= part.stop:
            yield _split(b"".join([*unread, b"\t%d\n" % part.last]))[0]
            return
        if b"\n" in page:
            whole, rest = _split(b"".join(unread))
            unread = [rest]
            yield whole
        page = await partition.run("page", part.task_id, part.last, position, min(position + PAGE, part.stop) - 1)
        if not page:
            raise Rewritten


def _split(data: bytes) -> tuple[list[Record], bytes]:
    """The whole records, and what is left. `find` is many times faster than `split` on long ones."""
    whole, start = [], 0
    while (end := data.find(b"\n", start)) >= 0:
        body, entry = data.index(b"\t", start), data.rindex(b"\t", start, end)
        whole.append([data[start:body], data[body + 1 : entry], data[entry + 1 : end]])
        start = end + 1
    return whole, data[start:]


async def fold(partition: Partition, part: Slice) -> Message:
    message = Message()
    async for page in records(partition, part):
        for head, body, _ in page:
            message.apply(unpack(head, body))
    return message


async def read_task(store: Store, tenant: str, task_id: str, *, watching: bool = False) -> Task | None:
    while found := await plan(store, tenant, task_id, reader="poll" if watching else ""):
        if not found.slices:
            break
        part = found.slices[0]
        try:
            message = await fold(store.partition_of(task_id), part)
        except Rewritten:
            continue
        end = message.done or Done(part.status, provider_data=msgspec.json.decode(part.provider_data))
        return describe_task(task_id, part.about, message, end, part.attempt, part.created, part.ended)
    return None


async def require_task(store: Store, tenant: str, task_id: str, *, watching: bool = False) -> Task:
    if task := await read_task(store, tenant, task_id, watching=watching):
        return task
    raise task_not_found()


async def read_tasks(store: Store, tenant: str, task_ids: Iterable[str], *, watching: bool = False) -> list[Task]:
    """Those that still exist."""
    found = await asyncio.gather(*(read_task(store, tenant, task_id, watching=watching) for task_id in task_ids))
    return [task for task in found if task]


def describe_task(
    task_id: str, about: About, message: Message, end: Done, attempt: int, created: int, ended: int
) -> Task:
    return Task(
        task_id=task_id,
        msg_id=about.msg_id,
        channel=about.channel,
        upstream=about.upstream,
        attempt=attempt,
        created_at=timestamp(created),
        finished_at=timestamp(ended) if ended else None,
        **msgspec.structs.asdict(message.snapshot()),
        **msgspec.structs.asdict(end),
    )


async def unwatch(store: Store, topic: str) -> None:
    """Undoes the watch that `plan` began."""
    await store.partition_of(topic).run("unwatch", store.member, topic)
