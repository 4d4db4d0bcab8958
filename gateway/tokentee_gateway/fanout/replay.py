"""Turns what a viewer lacks of the log into bytes, with ids that are each a resume point."""

import asyncio
from collections.abc import AsyncIterator

from tokentee_core.budget import Loan
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.entries import DONE
from tokentee_core.store.catch_up import slices_of
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import CatchUp, Slice
from tokentee_core.store.transcripts import as_snapshot, as_snapshot_and_rest, records
from tokentee_gateway.fanout.cursor import Cursor
from tokentee_gateway.fanout.format import Tag
from tokentee_gateway.fanout.position import Position

TASKS_PER_TURN = 64


async def replay(
    partition: Partition, missing: CatchUp, start: Cursor, position: Position, memory: Loan
) -> AsyncIterator[tuple[bytes, Cursor]]:
    """Yields pages, each with the cursor after it. Leaves `position` at the end of what was missing.

    Whatever has to be held whole is charged to `memory` until its task has been sent.
    """
    format = position.format
    by_snapshot = format.by_snapshot or not missing.resumable
    lost, cursor = set(position.unfinished), start

    def has_up_to(part: Slice) -> int:
        if not missing.resumable or (by_snapshot and not part.ended):
            return 0
        if by_snapshot or part.created > start.task:
            return start.after
        return max(start.after, start.entry) if part.created == start.task else part.last

    async def unsent() -> AsyncIterator[Slice]:
        count = 0
        async for part in slices_of(partition, missing):
            if not (count := count + 1) % TASKS_PER_TURN:
                await asyncio.sleep(0)
            lost.discard(part.task_id)
            if part.last > has_up_to(part):
                yield part
            elif not part.ended:
                position.unfinished[part.task_id] = _tag_of(part)

    def cursor_at(part: Slice, entry: int, is_last: bool) -> Cursor:
        if is_last and entry == part.last:
            return Cursor(missing.end)
        if missing.is_one_task and part.logged and not by_snapshot:
            return Cursor(entry)
        return Cursor(start.after, 0 if by_snapshot else missing.end, part.created, entry)

    parts = unsent()
    following = await anext(parts, None)
    while part := following:
        following, had = await anext(parts, None), has_up_to(part)
        tag = position.unfinished[part.task_id] = _tag_of(part)
        if part.logged and not by_snapshot:
            pages = records(partition, part, memory)
        else:
            await memory.take(part.stop)
            pages = (as_snapshot if format.by_snapshot else as_snapshot_and_rest)(partition, part)
            had = 0 if had < part.last - 1 else had  # Only a viewer that lacks nothing but `done` skips the snapshot.
        async for page in pages:
            out = []
            for head, body, entry in page:
                if int(entry) > had or by_snapshot:
                    cursor = cursor_at(part, int(entry), following is None)
                    out.append(format.encode(tag, bytes(cursor), head, body))
                    if head == DONE:
                        del position.unfinished[part.task_id]
            if out:
                await yield_after_bulk(len(out[0]))
                yield b"".join(out) + format.flush(), cursor
        memory.give_back()
    for task_id in lost:
        yield position.end_lost_task(task_id, bytes(cursor)), cursor
    position.last_id = b"%d" % missing.end if missing.end else b""


def _tag_of(part: Slice) -> Tag:
    return Tag(part.task_id.decode(), part.about.msg_id)
