"""Sends what all of a partition's journals have pending, in one script call at a time."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Iterable

from tokentee.errors import Unavailable
from tokentee.store import work
from tokentee.store.partitions import Partition
from tokentee_workers.journal import Journal

log = logging.getLogger(__name__)

MOST_BYTES = 1 << 20


class Flusher:
    def __init__(
        self, partition: Partition, journals: Callable[[], Iterable[Journal]], on_refused: Callable[[bytes], None]
    ) -> None:
        self._partition = partition
        self._journals = journals
        self._on_refused = on_refused
        self._due: dict[Journal, None] = {}
        self._wake = asyncio.Event()

    def flush(self, journal: Journal) -> None:
        if not self._due:
            self._wake.set()
        self._due[journal] = None

    def check(self) -> None:
        """Even an empty batch finds out whether Redis still has the one before."""
        self._wake.set()

    async def run(self) -> None:
        previous = 0
        for number in itertools.count(1):
            if not self._due:
                await self._wake.wait()
            self._wake.clear()
            journals, batch = self._gather()
            try:
                refused = await self._append(previous, number, batch)
            except work.WritesLost as lost:
                log.warning("Redis has lost writes, or took this worker for dead; sending its answers again")
                previous = lost.last_batch
                for journal in self._journals():
                    journal.start_over()
                continue
            previous = number
            for fence in refused:
                self._on_refused(fence)
            for journal in journals:
                journal.confirm()

    def _gather(self) -> tuple[list[Journal], list[bytes]]:
        journals: list[Journal] = []
        batch: list[bytes] = []
        due, self._due = self._due, {}
        unfinished, size = [], 0
        for journal in due:
            room = work.MOST_ENTRIES - len(batch) // 5
            if not room or size > MOST_BYTES:
                self._due[journal] = None
                continue
            size += journal.pending_bytes
            journals.append(journal)
            if journal.take(batch, room):
                unfinished.append(journal)
        self._due.update(dict.fromkeys(unfinished))
        return journals, batch

    async def _append(self, previous: int, number: int, batch: list[bytes]) -> list[bytes]:
        while True:
            try:
                return await work.append(self._partition, previous, number, batch)
            except Unavailable:
                await asyncio.sleep(0.05)
