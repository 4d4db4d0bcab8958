"""The state of the whole system, for metrics, the console and `tokentee status`."""

import asyncio

from tokentee_core.store.codec import reading
from tokentee_core.store.membership import Store
from tokentee_core.store.records import Overview, Queue, Upstreams


async def overview(store: Store, tenant: str = "") -> Overview:
    """With no tenant, it has the queues of all tenants."""
    parts = await asyncio.gather(*(partition.run(reading.overview(tenant)) for partition in store.partitions))
    queues: dict[str, Queue] = {}
    for name, queue in (item for part in parts for item in part.queues.items()):
        so_far = queues.get(name, Queue(0, 0))
        queues[name] = Queue(
            so_far.depth + queue.depth,
            max(so_far.oldest_seconds, queue.oldest_seconds),
            so_far.running + queue.running,
            so_far.failed + queue.failed,
        )
    return Overview(parts[0].workers, queues, sum(part.unfinished for part in parts))


async def announced_upstreams(store: Store) -> Upstreams:
    """Every partition knows them, so any one that answers will do."""
    partition = min(store.partitions, key=lambda partition: partition.fault is not None)
    return await partition.run(reading.list_upstreams())
