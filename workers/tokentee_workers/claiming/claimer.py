"""Claims one partition's tasks, and keeps what the worker runs in step with what Redis says it owns."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from tokentee_core.concurrency import wait_for_event
from tokentee_core.errors import Unavailable
from tokentee_core.store import work
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Demand
from tokentee_workers.claiming.runner import Runner
from tokentee_workers.claiming.slots import Slots
from tokentee_workers.upstream.permits import Permit, Permits

CLAIM_AT_ONCE = 32
POLL_EVERY = 0.5
"""Redis wakes a worker for each new task. Polling covers a notice that went to a worker that is frozen."""


class Claimer:
    """`restartable` has the upstreams whose calls may be made again, and `permits` those that have `concurrency`."""

    def __init__(
        self,
        partition: Partition,
        slots: Slots,
        restartable: frozenset[str],
        permits: Mapping[str, Permits],
        runner: Runner,
    ) -> None:
        self.runner = runner
        self._partition = partition
        self._slots = slots
        self._restartable = restartable
        self._permits = permits
        self._concurrency_of = {upstream: each.concurrency for upstream, each in permits.items()}
        self._tickets: dict[str, list[bytes]] = {}
        self._woken = asyncio.Event()
        self._must_reconcile = self._stopped = False

    def wake(self) -> None:
        self._woken.set()

    def add_ticket(self, upstream: str, ticket: bytes) -> None:
        """It comes with a slot and a permit, which are given back unless its task is claimed."""
        self._tickets.setdefault(upstream, []).append(ticket)
        self.wake()

    def revoke_all(self) -> None:
        """The tasks pass to other workers when this one leaves."""
        self._stopped = True
        for fence in self.runner.fences:
            self.runner.revoke(fence)

    def resync(self) -> None:
        self._must_reconcile = True
        self.runner.flusher.check_for_lost_writes()
        self.wake()

    async def run(self) -> None:
        while await self._partition.admitted.wait() and not self._stopped:
            self._woken.clear()
            tickets, self._tickets = self._tickets, {}
            unused = Counter({upstream: len(its_tickets) for upstream, its_tickets in tickets.items()})
            with suppress(Unavailable):
                # Reconciling shares this loop, so that no claim is in flight while the two lists are compared.
                if self._must_reconcile:
                    await self._reconcile()
                unused -= await self._claim(tickets)
            for upstream in unused.elements():
                self._free(upstream, Permit(self._permits, upstream))
            await wait_for_event(self._woken, POLL_EVERY)

    async def _reconcile(self) -> None:
        self._must_reconcile = False
        try:
            invalid = await work.reconcile(self._partition, self.runner.fences)
        except Unavailable:
            self._must_reconcile = True
            raise
        for fence in invalid:
            self.runner.revoke(fence)

    async def _claim(self, tickets: dict[str, list[bytes]]) -> Counter[str]:
        """Returns how many tasks of each upstream it has got."""
        slots, running, wanted_of = self._slots, len(self.runner), self._slots.free_for_each()
        without_line = {upstream: most for upstream, most in wanted_of.items() if upstream not in self._permits}
        wanted, total = min(max(without_line.values(), default=0), CLAIM_AT_ONCE), 0 if slots.closed else slots.total
        demand = Demand(slots.used, total, wanted, wanted_of, self._restartable, self._concurrency_of, tickets)
        with slots.reserving(wanted):
            claims, owned = await work.claim(self._partition, demand)
            for claimed in claims:
                if claimed.upstream in without_line:
                    slots.change(claimed.upstream, +1)
                permit = Permit(self._permits, claimed.upstream)
                self.runner.start(claimed, permit, partial(self._free, claimed.upstream, permit))
        if owned > running:
            self.resync()
        # An upstream that gave all that was asked of it may have more.
        got = Counter(claimed.upstream for claimed in claims)
        got_all = sum(got[name] for name in without_line) == wanted
        if unfinished := [name for name, most in without_line.items() if got[name] == most or got_all]:
            slots.wake_when_free(self.wake, unfinished)
            slots.wake_next()
        return got

    def _free(self, upstream: str, permit: Permit) -> None:
        permit.give_back()
        self._slots.change(upstream, -1)
        self._slots.wake_next()
