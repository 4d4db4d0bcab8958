"""Makes the calls that outlive a task: stop calls and webhooks. Each is made at least once, by any worker."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tokentee.background import Background, wait_for_event
from tokentee.errors import Unavailable
from tokentee.store import work
from tokentee.store.partitions import BEAT, Partition

log = logging.getLogger(__name__)

AT_ONCE_PER_LANE = 32
HIDDEN_FOR = 15
"""From other workers. A try must end sooner."""


class CallFailed(Exception):
    """The call is worth another try. The fields are logged."""

    def __init__(self, **fields: str) -> None:
        super().__init__()
        self.fields = fields


class Lane(NamedTuple):
    perform: Callable[[work.Duty], Awaitable[None]]
    """Raises CallFailed to be tried again."""
    backoff: Sequence[float]
    """The wait after each failed try."""


class Duties:
    def __init__(self, partition: Partition, lanes: dict[str, Lane], background: Background) -> None:
        self._partition = partition
        self._lanes = lanes
        self._background = background
        self._in_hand: Counter[str] = Counter()
        self._room = asyncio.Event()

    async def run(self) -> None:
        while True:
            # Counted by lane, so that one tenant's dead endpoint holds up nobody else's calls.
            free = [name for name in self._lanes if self._in_hand[name] <= AT_ONCE_PER_LANE // 2]
            self._room.clear()
            with suppress(Unavailable):
                for duty in await work.take_duties(self._partition, free, AT_ONCE_PER_LANE // 2, HIDDEN_FOR):
                    self._in_hand[duty.lane] += 1
                    self._background.start(self._perform(duty))
            await wait_for_event(self._room, BEAT)

    async def _perform(self, duty: work.Duty) -> None:
        lane = self._lanes[duty.lane]
        try:
            with suppress(Unavailable):
                wait = None
                try:
                    await lane.perform(duty)
                except CallFailed as failure:
                    wait = lane.backoff[duty.tries - 1] if duty.tries <= len(lane.backoff) else None
                    fields = {"duty": duty.lane, "id": duty.id, **failure.fields, "try": duty.tries, "nextIn": wait}
                    log.warning("a call failed" if wait else "giving up on a call", extra={"fields": fields})
                await work.settle_duty(self._partition, duty, wait)
        finally:
            self._in_hand[duty.lane] -= 1
            self._room.set()
