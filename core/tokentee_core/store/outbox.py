"""The outbox: webhooks and stop calls that some worker must make, whatever becomes of their task."""

from collections.abc import Iterable

from tokentee_core.store.codec import dispatching
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import OutboxItem


async def take(
    partition: Partition, destinations: Iterable[str], most_each: int, hidden_for: float
) -> list[OutboxItem]:
    return await partition.run(dispatching.take_outbox(most_each, hidden_for, destinations))


async def settle(partition: Partition, item: OutboxItem, retry_after: float | None) -> None:
    await partition.run(dispatching.settle_outbox(item, retry_after))
