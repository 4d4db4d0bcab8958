"""A worker's work in one partition: claims tasks, and keeps what it runs in step with what Redis says it owns."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tokentee.background import Background, wait_for_event
from tokentee.errors import Unavailable
from tokentee.store import work
from tokentee.store.partitions import BEAT, Partition
from tokentee_workers.flusher import Flusher
from tokentee_workers.journal import Journal
from tokentee_workers.relay import Relay

CLAIM_AT_ONCE = 32


@dataclass
class Slots:
    """The worker's concurrency, shared by its partitions."""

    total: int
    used: int = 0
    reserved: int = 0
    closed: bool = False
    on_free: list[Callable[[], None]] = field(default_factory=list)

    @property
    def free(self) -> int:
        return 0 if self.closed else self.total - self.used - self.reserved

    def offer(self) -> None:
        """To the partition that has waited longest. It offers on what it does not use."""
        if self.free and self.on_free:
            self.on_free.pop(0)()


class Shift:
    def __init__(
        self,
        partition: Partition,
        slots: Slots,
        restarts: dict[str, bool],
        new_relay: Callable[[work.Claim, Journal], Relay],
        background: Background,
    ) -> None:
        self._partition = partition
        self._slots = slots
        self._restarts = restarts
        self._new_relay = new_relay
        self._background = background
        self._relays: dict[bytes, Relay] = {}
        self._flusher = Flusher(partition, lambda: [relay.journal for relay in self._relays.values()], self.revoke)
        self.wake = asyncio.Event()
        self._doubtful = False
        background.start(self._flusher.run())
        self._claiming = background.start(self._claim_forever())

    def revoke(self, fence: bytes) -> None:
        if relay := self._relays.get(fence):
            relay.revoke()

    def revoke_all(self) -> None:
        """The tasks pass to other workers when this one signs off."""
        self._claiming.cancel()
        for relay in self._relays.values():
            relay.revoke()

    def doubt(self) -> None:
        self._doubtful = True
        self._flusher.check()
        self.wake.set()

    async def _claim_forever(self) -> None:
        while True:
            await wait_for_event(self.wake, BEAT)
            self.wake.clear()
            with suppress(Unavailable):
                # In the same loop as claiming, so that no claim is in flight while the two lists are compared.
                if self._doubtful:
                    await self._reconcile()
                await self._claim()

    async def _reconcile(self) -> None:
        self._doubtful = False
        try:
            invalid = await work.reconcile(self._partition, list(self._relays))
        except Unavailable:
            self._doubtful = True
            raise
        for fence in invalid:
            self.revoke(fence)

    async def _claim(self) -> None:
        slots, running = self._slots, len(self._relays)
        wanted = min(slots.free, CLAIM_AT_ONCE)
        slots.reserved += wanted
        try:
            claims, owned = await work.claim(
                self._partition, slots.used, 0 if slots.closed else slots.total, wanted, self._restarts.items()
            )
            slots.used += len(claims)
        finally:
            slots.reserved -= wanted
            slots.offer()
        for claim in claims:
            self._relays[claim.fence] = relay = self._new_relay(claim, Journal(claim, self._flusher.flush))
            self._background.start(self._run(relay))
        if owned > running:
            self.doubt()
        if slots.free and len(claims) == wanted:
            self.wake.set()
        elif not slots.free and self.wake.set not in slots.on_free:
            slots.on_free.append(self.wake.set)

    async def _run(self, relay: Relay) -> None:
        try:
            await relay.run()
        finally:
            del self._relays[relay.journal.fence]
            self._slots.used -= 1
            self._slots.offer()
