"""The outbox: webhooks and stop calls that some worker must make, whatever becomes of their task."""

import asyncio
from collections.abc import Iterable

from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import dispatching
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import OutboxItem


async def take(
    partition: Partition, destinations: Iterable[str], most_each: int, hidden_for: float
) -> list[OutboxItem]:
    return await partition.run(dispatching.take_outbox(most_each, hidden_for, destinations))


async def settle(partition: Partition, item: OutboxItem, retry_after: float | None) -> None:
    await partition.run(dispatching.settle_outbox(item, retry_after))


async def keep_expecting_webhooks(store: Store) -> None:
    """A gateway runs this, so that tasks that end before any worker has started get their webhook too."""
    while True:
        try:
            for partition in store.partitions:
                await partition.run(dispatching.expect_webhooks(store.settings.webhooks))
        except Unavailable:
            await asyncio.sleep(0.5)
        else:
            await asyncio.sleep(60)
