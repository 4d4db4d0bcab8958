"""Keeps a process's lease in one partition, and sweeps the deadlines that Redis finds overdue."""

import time

from prometheus_client import Counter

from tokentee_core.config.settings import Settings
from tokentee_core.store.codec import leasing
from tokentee_core.store.codec.leasing import Deadlines
from tokentee_core.store.codec.script import ScriptCall
from tokentee_core.store.partition import Partition

TAKEOVERS = Counter("tokentee_takeovers", "Tasks taken from a lost worker")
CANCELS = Counter("tokentee_cancels", "Tasks cancelled", ["cause"])


class Lease:
    """`announce` is given by a worker, and not by a gateway."""

    def __init__(self, partition: Partition, settings: Settings, announce: ScriptCall[list[str]] | None) -> None:
        self.contested: list[str] = []
        """The upstreams whose name leads elsewhere on another worker. This worker stands by while there are any."""
        self._partition = partition
        self._length = settings.lease
        self._announce = announce
        self._sweeps = {
            Deadlines.LEASES: (leasing.expire_leases(settings, by_worker=bool(announce)), TAKEOVERS),
            Deadlines.QUEUED: (leasing.expire_queued(settings), None),
            Deadlines.UNWATCHED: (leasing.cancel_unwatched(settings), CANCELS.labels("unwatched")),
        }
        self._renew = leasing.renew_lease(partition.member, settings)
        self._renewed_at = self._sweeps_from = 0.0

    async def renew(self) -> bool:
        """Returns whether more is overdue."""
        began, partition = time.monotonic(), self._partition
        renewal = await partition.run_for_lease(self._renew)
        # Whatever kept this process from Redis may have kept others too, so they get a lease's time to come back.
        if self._renewed_at and time.monotonic() - self._renewed_at > self._length / 2:
            self._sweeps_from = time.monotonic() + self._length
        self._renewed_at = began
        if self._announce and (renewal.must_announce or not partition.admitted.is_set()):
            self.contested = await partition.run_for_lease(self._announce)
            partition.admitted.clear() if self.contested else partition.admitted.set()
        if time.monotonic() < self._sweeps_from:
            return False
        return any([await self._sweep(deadlines) for deadlines in renewal.overdue])

    async def _sweep(self, deadlines: Deadlines) -> bool:
        call, counter = self._sweeps[deadlines]
        swept = await self._partition.run_for_lease(call)
        if counter:
            counter.inc(swept.tasks)
        return swept.has_more
