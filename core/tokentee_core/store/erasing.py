"""Cancels and erases all of a channel's or a user's tasks. Those that are submitted meanwhile stay."""

import asyncio

from tokentee_core.config.settings import MOST_USAGE_DAYS
from tokentee_core.store.codec import quotas, searching
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import Partition
from tokentee_core.store.topics import home_of, topic_of, user_topic


async def erase_channel(store: Store, tenant: str, channel: str) -> None:
    topic = topic_of(tenant, channel)
    await _erase_all(store.partition_of(topic), topic)


async def erase_user(store: Store, tenant: str, user: str) -> None:
    topic = user_topic(tenant, user)
    await asyncio.gather(*(_erase_all(partition, topic) for partition in store.partitions))
    await store.forward_updates()  # Otherwise the tasks that have just ended would bring the account back.
    await store.partition_of(home_of(tenant)).run_durably(quotas.erase_account(tenant, user, MOST_USAGE_DAYS))


async def _erase_all(partition: Partition, topic: str) -> None:
    async def erase_pages() -> None:
        upto: bytes | None = b""
        while upto is not None:
            upto = await partition.run_bulk(searching.erase_all(topic, upto))

    # A failover may take back any of the pages, and not only the last.
    while True:
        drops = [link.drops for link in partition.links]
        await partition.durably(erase_pages)
        if drops == [link.drops for link in partition.links]:
            return
