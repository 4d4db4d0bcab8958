"""Sends what all of a partition's write buffers have pending, in one script call at a time."""

import asyncio
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from tokentee_core.store import work
from tokentee_core.store.codec.appending import Batch, WritesLost
from tokentee_core.store.partition import Partition
from tokentee_workers.writing.write_buffer import WriteBuffer

log = logging.getLogger(__name__)

BULKY = 1 << 14
"""A buffer with more bytes than this gets only the room that the others leave."""
BULK_SECONDS = 0.01
"""Bulky buffers get as many bytes of a batch as went to Redis in this time, since the next tokens wait for it."""
FEW = 64
"""So many buffers fit one batch even if each ends its task, so their order does not matter."""
CANCELS_ARE_REPEATED_WITHIN = 3
"""After a failover, a gateway makes again a cancel that was lost. Until then, the task has to stay this worker's."""


class Flusher:
    """`all_buffers` lists those of the running attempts. `on_refused` gets each fence that Redis no longer accepts."""

    def __init__(
        self,
        partition: Partition,
        all_buffers: Callable[[], Iterable[WriteBuffer]],
        on_refused: Callable[[bytes], None],
    ) -> None:
        self.partition = partition
        self._all_buffers = all_buffers
        self._on_refused = on_refused
        self._due: dict[WriteBuffer, None] = {}
        self._woken = asyncio.Event()
        self._bulk_bytes = BULKY

    def flush(self, buffer: WriteBuffer) -> None:
        if not self._due:
            self._woken.set()
        self._due[buffer] = None

    def check_for_lost_writes(self) -> None:
        """Sends a batch even if it is empty, which finds out whether Redis still has the one before."""
        self._woken.set()

    async def replicated(self, buffer: WriteBuffer) -> None:
        """Returns once what the buffer has written would survive a failover."""
        await buffer.stored()
        while not await self.partition.replication.confirm():
            await buffer.still_stored()
            await asyncio.sleep(CANCELS_ARE_REPEATED_WITHIN)
            await buffer.still_stored()

    async def run(self) -> None:
        previous = 0
        for number in itertools.count(1):
            if not self._due:
                await self._woken.wait()
            self._woken.clear()
            buffers, batch = self._next_batch()
            try:
                refused = await self._append(previous, number, batch)
            except WritesLost as lost:
                log.warning("Redis has lost writes, or took this worker for dead; sending its answers again")
                previous = lost.last_batch
                for buffer in self._all_buffers():
                    buffer.resend()
                continue
            previous = number
            for fence in refused:
                self._on_refused(fence)
            for buffer in buffers:
                buffer.confirm()

    def _next_batch(self) -> tuple[list[WriteBuffer], Batch]:
        due, self._due = self._due, {}
        batch, taken, partly_taken = Batch(), [], []
        in_turn = _tenants_in_turn(due) if len(due) > FEW else due
        for buffer in sorted(in_turn, key=lambda buffer: buffer.unconfirmed_bytes > BULKY):
            if batch.room <= 0 or batch.bytes_left <= 0:
                self._due[buffer] = None
                continue
            if buffer.unconfirmed_bytes > BULKY:
                batch.bytes_left = min(batch.bytes_left, self._bulk_bytes)
            taken.append(buffer)
            if buffer.take(batch):
                partly_taken.append(buffer)
        # These go last, so that one long answer cannot keep the others out of the next batch too.
        self._due.update(dict.fromkeys(partly_taken))
        return taken, batch

    async def _append(self, previous: int, number: int, batch: Batch) -> list[bytes]:
        began = time.perf_counter()
        refused = await work.until_available(partial(work.append, self.partition, previous, number, batch))
        if batch.bytes_left <= 0:
            sent = sum(map(len, batch.arguments))
            self._bulk_bytes = max(BULKY, int(sent * BULK_SECONDS / (time.perf_counter() - began)))
        return refused


def _tenants_in_turn(buffers: Iterable[WriteBuffer]) -> Iterable[WriteBuffer]:
    by_tenant = defaultdict(list)
    for buffer in buffers:
        by_tenant[buffer.claim.job.tenant].append(buffer)
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_tenant.values())))
