"""Has Redis queue webhooks also for tasks that end before any worker has started. Workers deliver them."""

import asyncio

from tokentee.errors import Unavailable
from tokentee.store.partitions import Store


async def expect_webhooks(store: Store) -> None:
    while True:
        try:
            for partition in store.partitions:
                await partition.run("expect_webhooks", *store.settings.webhooks)
        except Unavailable:
            await asyncio.sleep(0.5)
        else:
            await asyncio.sleep(60)
