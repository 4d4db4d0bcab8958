"""Carries a partition's updates to the partitions that they are for. Any number of processes may do so at once."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import updating
from tokentee_core.store.codec.updating import Update
from tokentee_core.store.partition import Partition

UPDATES_AT_ONCE = 50


class Forwarder:
    def __init__(self, source: Partition, partition_of: Callable[[str], Partition], usage_retention: float) -> None:
        self._source = source
        self._partition_of = partition_of
        self._usage_retention = usage_retention

    async def run(self) -> None:
        """After a fault, the next renewal of the lease says again that there are updates."""
        while await self._source.has_updates.wait():
            self._source.has_updates.clear()
            with suppress(Unavailable):
                await self.forward()

    async def forward(self) -> None:
        """Returns once the updates that were there at the call have been applied."""
        source = self._source
        while updates := await source.run_durably(updating.take(UPDATES_AT_ONCE), if_=bool):
            by_target: defaultdict[Partition, list[Update]] = defaultdict(list)
            for update in updates:
                by_target[self._partition_of(update.to)].append(update)
            await asyncio.gather(
                *(
                    target.run_durably(updating.apply(source.slot, self._usage_retention, its_updates))
                    for target, its_updates in by_target.items()
                )
            )
            await source.run(updating.trim(updates[-1]))
            if len(updates) < UPDATES_AT_ONCE:
                break
