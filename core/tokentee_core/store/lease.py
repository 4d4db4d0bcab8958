"""Keeps a process's lease in one partition, and sweeps the deadlines that Redis finds overdue."""

import math
import time

from prometheus_client import Counter

from tokentee_core.config.settings import Settings
from tokentee_core.store.codec import leasing
from tokentee_core.store.codec.leasing import Deadlines
from tokentee_core.store.codec.script import ScriptCall
from tokentee_core.store.partition import Partition

RENEW_EVERY, RENEW_SOON = 0.5, 0.1

TAKEOVERS = Counter("tokentee_takeovers", "Tasks taken from a lost worker")
LOST_PUBLISHERS = Counter("tokentee_lost_publishers", "Published tasks that failed because their publisher fell silent")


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
            Deadlines.UNWATCHED: (leasing.cancel_unwatched(settings), None),
            Deadlines.PUBLISHERS: (leasing.expire_publishers(settings), LOST_PUBLISHERS),
        }
        self._renewed_at = self._sweeps_from = self._in_touch_since = 0.0
        # A publisher is silent while no gateway is there, so only a gateway that has been there all along may judge.
        self._judges_publishers_after = math.inf if announce else settings.publisher_timeout

    async def renew(self) -> float:
        """Returns the seconds until the next renewal."""
        began, partition = time.monotonic(), self._partition
        is_steady = partition.has_been_steady_for(self._length)
        renewal = await partition.run_for_lease(leasing.renew_lease(partition.member, self._length, is_steady))
        # Whatever kept this process from Redis may have kept others too, so they get a lease's time to come back.
        if time.monotonic() - self._renewed_at > self._length / 2 or not self._renewed_at:
            self._sweeps_from = self._renewed_at and time.monotonic() + self._length
            self._in_touch_since = time.monotonic()
        self._renewed_at = began
        if self._announce and (renewal.must_announce or not partition.admitted.is_set()):
            self.contested = await partition.run_for_lease(self._announce)
            partition.admitted.clear() if self.contested else partition.admitted.set()
        if time.monotonic() >= self._sweeps_from and any([await self._sweep(each) for each in renewal.overdue]):
            return 0
        return min(RENEW_SOON if renewal.lease_ends_soon else RENEW_EVERY, self._length / 12)

    async def _sweep(self, deadlines: Deadlines) -> bool:
        in_touch_for = time.monotonic() - self._in_touch_since
        if deadlines is Deadlines.PUBLISHERS and in_touch_for < self._judges_publishers_after:
            return False
        call, counter = self._sweeps[deadlines]
        swept = await self._partition.run_for_lease(call)
        if counter:
            counter.inc(swept.tasks)
        return swept.has_more
