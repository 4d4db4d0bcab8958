"""What a worker does in a partition: claim tasks, append their events, and check what it owns."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import appending, submitting
from tokentee_core.store.codec.appending import Batch
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Claim, Claimed, Demand

RETRY_AFTER = 0.05


async def until_available[T](call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except Unavailable:
            await asyncio.sleep(RETRY_AFTER)


class UnreadableJob(Exception):
    """The stored job does not decode, or is gone because its task has ended."""


async def claim(partition: Partition, demand: Demand) -> tuple[list[Claimed], int]:
    """Returns the new claims, and how many tasks Redis says the worker had before."""
    owned, claimed = await partition.run(appending.claim(partition.member, demand))
    return claimed, owned - len(claimed)


async def fetch_job(partition: Partition, claimed: Claimed) -> Claim:
    stored = await partition.get_job(claimed.task_id.decode(), claimed.job_size)
    await yield_after_bulk(len(stored))
    try:
        job = submitting.decode_job(stored)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise UnreadableJob from None
    await yield_after_bulk(len(stored))
    earlier = claimed.earlier_usage, claimed.history
    return Claim(claimed.task_id, claimed.fence, claimed.attempt, job, *earlier, claimed.is_last)


async def abandon(partition: Partition, claimed: Claimed, why: str) -> bool:
    """Fails the task. Returns whether the worker still had it."""
    return await partition.run(appending.abandon(claimed, why))


async def append(partition: Partition, previous: int, number: int, batch: Batch) -> list[bytes]:
    """Returns the fences that were refused. Raises WritesLost unless Redis has the batch numbered `previous`."""
    return await partition.run(appending.append(partition.member, previous, number, batch))


async def reconcile(partition: Partition, fences: set[bytes]) -> set[bytes]:
    """Gives up the tasks that the worker owns but does not run. Returns those of `fences` that are no longer valid.

    The worker must claim nothing meanwhile.
    """
    owned: dict[bytes, bytes] = {}
    cursor = None
    while cursor != appending.SCAN_START:
        cursor, page = await partition.run(appending.list_owned(partition.member, cursor or appending.SCAN_START))
        owned |= page
    for task_id, fence in owned.items():
        if fence not in fences:
            await partition.run(appending.release(partition.member, task_id, fence))
    return fences.difference(owned.values())
