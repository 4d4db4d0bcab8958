"""Turns what a viewer lacks of the log into bytes, with ids that are each a resume point."""

import asyncio
from collections.abc import AsyncIterator

from tokentee.entries import DONE, pack
from tokentee.store.partitions import Partition
from tokentee.store.reading import Plan, Record, Slice, fold, records
from tokentee_gateway.formats.base import Tag
from tokentee_gateway.live.cursor import Cursor
from tokentee_gateway.live.reading import Reading

TASKS_PER_TURN = 64


async def replay(
    partition: Partition, plan: Plan, start: Cursor, reading: Reading
) -> AsyncIterator[tuple[bytes, Cursor]]:
    """Yields pages, each with the cursor after it. Leaves `reading` at the end of the plan."""
    format = reading.format
    by_snapshot = format.whole or not plan.held
    for task_id in reading.open.keys() - {part.task_id for part in plan.slices}:
        yield reading.lose(task_id, bytes(start)), start

    def has_up_to(part: Slice) -> int:
        if not plan.held or (by_snapshot and not part.ended):
            return 0
        if by_snapshot or part.created > start.task:
            return start.after
        return max(start.after, start.entry) if part.created == start.task else part.last

    for part in plan.slices:
        if not part.ended or part.last > has_up_to(part):
            reading.open[part.task_id] = Tag(part.task_id.decode(), part.about.msg_id)
    news = [part for part in plan.slices if part.last > has_up_to(part)]
    end = max((part.last for part in plan.slices), default=start.after if plan.held else 0)

    def cursor_at(part: Slice, entry: int) -> Cursor:
        if part is news[-1] and entry == part.last:
            return Cursor(end)
        if len(plan.slices) == 1 and part.logged and not by_snapshot:
            return Cursor(entry)
        return Cursor(start.after, 0 if by_snapshot else end, part.created, entry)

    for count, part in enumerate(news, 1):
        if not count % TASKS_PER_TURN:
            await asyncio.sleep(0)
        tag, had = reading.open[part.task_id], has_up_to(part)
        async for page in (
            records(partition, part) if part.logged and not by_snapshot else _as_snapshot(partition, part)
        ):
            out, cursor = [], None
            for head, body, entry in page:
                if int(entry) > had or by_snapshot:
                    cursor = cursor_at(part, int(entry))
                    out.append(format.encode(tag, bytes(cursor), head, body))
                    if head == DONE:
                        del reading.open[part.task_id]
            if cursor:
                yield b"".join(out) + format.flush(), cursor
    reading.position = b"%d" % end if end else b""


async def _as_snapshot(partition: Partition, part: Slice) -> AsyncIterator[list[Record]]:
    message = await fold(partition, part)
    if message.done:
        yield [[*pack(message.snapshot()), b"%d" % (part.last - 1)], [*pack(message.done), b"%d" % part.last]]
    else:
        yield [[*pack(message.snapshot()), b"%d" % part.last]]
