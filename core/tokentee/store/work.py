"""What a worker does in a partition: claim tasks, append their entries and carry out duties."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tokentee.store.partitions import Partition, millis
from tokentee.store.tasks import Job

PROVIDER_DATA = b"p"
STOP = b"s"
"""With the heads of entries.py, these are what a batch can hold. They are kept with the task, not shown as events."""
MOST_ENTRIES = 1000
"""In one batch: Lua cannot unpack many more."""

_job = msgspec.json.Decoder(Job).decode


class Profile(Struct):
    """What a worker announces of itself."""

    id: str
    concurrency: int
    offers: dict[str, str]
    """Each upstream's Offer, as JSON."""
    webhooks: list[str]
    """The tenants whose webhooks it delivers."""


class Claim(NamedTuple):
    task_id: bytes
    fence: bytes
    """Names this attempt. Redis refuses its writes once the task has ended or passed to another."""
    attempt: int
    job: Job


class Duty(NamedTuple):
    lane: str
    """`stop:UPSTREAM` or `webhook:TENANT`."""
    id: str
    payload: bytes
    tries: int


class WritesLost(Exception):
    def __init__(self, last_batch: int) -> None:
        self.last_batch = last_batch


async def claim(
    partition: Partition, load: int, concurrency: int, wanted: int, restarts: Iterable[tuple[str, bool]]
) -> tuple[list[Claim], int]:
    """Returns the new claims, and how many tasks Redis says the worker had before."""
    upstreams = [word for name, restart in restarts for word in (name, "1" if restart else "")]
    owned, rows = await partition.run("claim", partition.member, load, concurrency, wanted, *upstreams, bulk=True)
    jobs = await asyncio.gather(*(partition.get_job(task_id, size) for task_id, _, _, size in rows))
    # A task that was cancelled in between has no job any more.
    claims = [
        Claim(task_id, fence, attempt, _job(job))
        for (task_id, fence, attempt, _), job in zip(rows, jobs, strict=True)
        if job
    ]
    return claims, owned - len(rows)


async def append(partition: Partition, previous: int, batch: int, entries: list[bytes]) -> list[bytes]:
    """Returns the fences that were refused. lua/append.lua says what `entries` holds."""
    outcome, *rest = await partition.run("append", partition.member, previous, batch, *entries)
    if outcome == b"lost":
        raise WritesLost(int(rest[0]))
    return list(rest)


async def reconcile(partition: Partition, fences: list[bytes]) -> set[bytes]:
    """Gives up the tasks that the worker owns but does not run. Returns those of `fences` that are no longer valid."""
    return set(fences).difference(await partition.run("reconcile", partition.member, *fences, bulk=True))


async def take_duties(partition: Partition, lanes: list[str], most_per_lane: int, hidden_for: float) -> list[Duty]:
    rows = await partition.run("take_duties", most_per_lane, millis(hidden_for), *lanes)
    return [Duty(lane.decode(), duty_id.decode(), payload, tries) for lane, duty_id, payload, tries in rows]


async def settle_duty(partition: Partition, duty: Duty, retry_after: float | None) -> None:
    await partition.run("settle_duty", duty.lane, duty.id, "" if retry_after is None else millis(retry_after))
