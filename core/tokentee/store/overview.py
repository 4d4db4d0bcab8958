"""The state of the whole system, for metrics, the console and `tokentee status`."""

import asyncio
from typing import NamedTuple

import msgspec

from tokentee.store.partitions import Store
from tokentee.store.work import Profile

MOST_LATEST = 50


class Queue(NamedTuple):
    depth: int
    oldest_seconds: float


class Overview(NamedTuple):
    workers: list[Profile]
    queues: dict[str, Queue]
    """By upstream."""
    unfinished: int
    latest_task_ids: list[str]
    """Unfinished tasks come first for a place, so that a long one stays listed while short ones come and go."""


async def overview(store: Store, tenant: str = "") -> Overview:
    """With no tenant, the queues of all tenants and no tasks."""
    parts = await asyncio.gather(*(partition.run("overview", tenant) for partition in store.partitions))
    queues: dict[str, Queue] = {}
    for name, depth, micros in (queue for part in parts for queue in part[1]):
        so_far = queues.get(name.decode(), Queue(0, 0))
        queues[name.decode()] = Queue(so_far.depth + depth, max(so_far.oldest_seconds, micros / 1e6))
    latest = sorted((row for part in parts for row in part[3]), key=lambda row: (row[0], float(row[1])), reverse=True)
    return Overview(
        [msgspec.json.decode(profile, type=Profile) for profile in parts[0][0]],
        queues,
        sum(part[2] for part in parts),
        [task_id.decode() for _, _, task_id in latest[:MOST_LATEST]],
    )
