"""Takes tickets from the line of an upstream that has `concurrency`, and keeps Redis told of this worker's permits."""

from collections.abc import Callable
from contextlib import suppress

from tokentee_core.concurrency import wait_for_event
from tokentee_core.errors import Unavailable
from tokentee_core.store.codec.permits import PermitDemand, take_permits, task_of
from tokentee_core.store.partition import Partition
from tokentee_workers.claiming.claimer import CLAIM_AT_ONCE, POLL_EVERY, Claimer
from tokentee_workers.claiming.slots import Slots
from tokentee_workers.upstream.permits import Permits


class Line:
    """`home` is the upstream's home, and `claimer_of` gives the claimer of a task's partition."""

    def __init__(self, home: Partition, permits: Permits, slots: Slots, claimer_of: Callable[[str], Claimer]) -> None:
        self._home = home
        self._permits = permits
        self._slots = slots
        self._claimer_of = claimer_of

    async def run(self) -> None:
        while await self._home.admitted.wait():
            self._permits.changed.clear()
            with suppress(Unavailable):
                await self._take()
            await wait_for_event(self._permits.changed, POLL_EVERY)

    async def _take(self) -> None:
        permits, home, upstream = self._permits, self._home, self._permits.upstream
        wanted = min(self._slots.free_for_each()[upstream], CLAIM_AT_ONCE, permits.concurrency)
        demand = PermitDemand(upstream, permits.concurrency, permits.held, permits.asked, wanted)
        with self._slots.reserving(wanted):
            granted, tickets = await home.run_durably(take_permits(home.member, demand), if_=any)
            permits.grant(granted)
            for ticket in tickets:
                permits.held += 1
                self._slots.change(upstream, +1)
                self._claimer_of(task_of(ticket).decode()).add_ticket(upstream, ticket)
