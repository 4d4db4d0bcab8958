"""Waits until a partition's replicas have what this process has written.

Every replica has to confirm, since any may be promoted. A planned failover looks at first like a lost replica: the old
primary goes on taking writes, which are then thrown away. So a replica is given up on only after a while.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tokentee_core.concurrency import wait_for_event
from tokentee_core.errors import Unavailable
from tokentee_core.store.connection.link import CommandLink, Refused
from tokentee_core.store.connection.topology import Topology

COUNT_EVERY = 1
PATIENCE = 2.5
"""Sentinels learn of a promotion within about two seconds."""
DISTRUST_FOR = 10
"""A replica that has just failed to confirm may still look healthy."""
REPAIRS_KEPT, REPAIRS_KEPT_FOR = 2000, 60
_WAIT_MILLIS, _WEEK_MILLIS = 250, 604_800_000
_HEALTHY_REPLICA = re.compile(rb"^slave\d+:.*state=online.*lag=[01]\b", re.MULTILINE)
_REPLICATION_ID = re.compile(rb"master_replid:\w+")

Repair = Callable[[], Awaitable[object]]


class Replication:
    """`writer` carries the writes. WAIT holds up its connection, so it has a link of its own, and covers all callers.

    `key` is one that always exists and lasts a week.
    """

    def __init__(
        self, topology: Topology, slot: int, key: str, writer: CommandLink, warn: Callable[[str], None]
    ) -> None:
        self._topology, self._key, self._writer, self._warn = topology, key, writer, warn
        self._woken = asyncio.Event()
        self.link = CommandLink(topology, slot, self._woken.set)
        self.short_since: float | None = None
        """Since when a replica has not confirmed."""
        self._waiting: dict[asyncio.Future[bool], int] = {}
        """Each with the writer's number of drops when it wrote."""
        self._expected = self._most = 0
        """How many replicas are waited for, and the most that this primary has had."""
        self._count_at = self._trusts_from = 0.0
        self._primary: list[bytes] = []
        self._address, self._drops = writer.address, -1
        """Those of the link when the replicas were counted."""
        self._repairs: deque[tuple[float, Repair]] = deque(maxlen=REPAIRS_KEPT)
        self._due_repairs: list[Repair] = []

    @property
    def is_needed(self) -> bool:
        return bool(self._expected) or self._writer.address != self._address

    async def confirm(self) -> bool:
        """Call it right after a write or a read. Returns False if the primary may have changed, and lost that."""
        if not self.is_needed:
            return True
        if not self._writer.up.is_set():
            return False
        confirmed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting[confirmed] = self._writer.drops
        self._woken.set()
        try:
            return await confirmed
        finally:
            del self._waiting[confirmed]

    def repair_if_lost(self, repair: Repair) -> None:
        """For a write that was confirmed while a replica was missing. `repair` runs if another primary follows soon."""
        if self._expected < self._most:
            self._repairs.append((time.monotonic(), repair))

    async def run(self) -> None:
        while True:
            self._woken.clear()
            waiting, is_confirmed = dict(self._waiting), False
            with suppress(Unavailable):
                is_confirmed = await self._check(is_wanted=bool(waiting))
            for confirmed, drops in waiting.items():
                if not confirmed.done() and (is_confirmed or drops != self._writer.drops):
                    confirmed.set_result(drops == self._writer.drops)
            await (wait_for_event(self._woken, COUNT_EVERY) if is_confirmed else asyncio.sleep(0.05))

    async def _check(self, *, is_wanted: bool) -> bool:
        link, healthy = self.link, self._expected
        if link.drops != self._drops or time.monotonic() >= self._count_at:
            healthy = await self._count_replicas()
        if self._expected and (is_wanted or self.short_since or healthy < self._expected):
            if (confirmed := await self._wait_for_replicas()) < self._expected and not await self._gives_up():
                return False
            self._expected, self.short_since = min(confirmed, self._expected), None
        if link.drops != self._drops or link.address != self._writer.address:
            return False
        while self._due_repairs:
            await self._due_repairs[-1]()
            self._due_repairs.pop()
        return True

    async def _count_replicas(self) -> int:
        try:
            info = await self.link.call(("INFO", "replication"))
        except Refused:
            info = b""
        if b"role:slave" in info:
            self.link.reconnect()
            raise Unavailable("the primary has become a replica")
        now, healthy = time.monotonic(), len(_HEALTHY_REPLICA.findall(info))
        while self._repairs and self._repairs[0][0] < now - REPAIRS_KEPT_FOR:
            self._repairs.popleft()
        if (primary := _REPLICATION_ID.findall(info)) != self._primary:
            self._due_repairs += (repair for _, repair in self._repairs)
            self._repairs.clear()
            self._primary, self._expected, self._most, self._trusts_from, self.short_since = primary, 0, 0, 0, None
        if now >= self._trusts_from:
            self._expected, self._most = max(self._expected, healthy), max(self._most, healthy)
        self._address, self._drops, self._count_at = self.link.address, self.link.drops, now + COUNT_EVERY
        return healthy

    async def _wait_for_replicas(self) -> int:
        """WAIT covers all that precedes its own connection's last write, so it follows one that changes nothing."""
        began, write = time.monotonic(), ("PEXPIRE", self._key, _WEEK_MILLIS)
        try:
            confirmed: int = await self.link.call(write, ("WAIT", self._expected, _WAIT_MILLIS))
        except Refused as refusal:
            if "UNBLOCKED" in refusal.message:  # The primary has become a replica.
                raise
            self._warn("Redis refuses WAIT, so a failover may lose tasks that were just submitted.")
            self._expected = 0
            return 0
        self.short_since = self.short_since or began
        return confirmed

    async def _gives_up(self) -> bool:
        assert self.short_since
        if time.monotonic() - self.short_since < PATIENCE or await self._topology.is_failing_over(self.link.address):
            return False
        self._warn("A replica of Redis does not answer. Submits go on without it, and a failover may lose some.")
        self._trusts_from = time.monotonic() + DISTRUST_FOR
        return True
