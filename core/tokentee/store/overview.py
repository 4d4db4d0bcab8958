"""The state of the whole system, for metrics, the console and `tokentee status`."""

import asyncio
from typing import NamedTuple

import msgspec

from tokentee.store.partitions import Store
from tokentee.store.work import Profile


class Queue(NamedTuple):
    depth: int
    oldest_seconds: float


class Overview(NamedTuple):
    workers: list[Profile]
    queues: dict[str, Queue]
    """By upstream."""
    unfinished: int
    latest_task_ids: list[str]
    """Of each partition, the newest 50 unfinished and the last 50 finished."""


async def overview(store: Store, tenant: str = "") -> Overview:
    """With no tenant, the queues of all tenants and no tasks."""
    parts = await asyncio.gather(*(partition.run("overview", tenant) for partition in store.partitions))
    queues: dict[str, Queue] = {}
    for name, depth, micros in (queue for part in parts for queue in part[1]):
        so_far = queues.get(name.decode(), Queue(0, 0))
        queues[name.decode()] = Queue(so_far.depth + depth, max(so_far.oldest_seconds, micros / 1e6))
    return Overview(
        [msgspec.json.decode(profile, type=Profile) for profile in parts[0][0]],
        queues,
        sum(part[2] for part in parts),
        [task_id.decode() for part in parts for task_id in part[3]],
    )
