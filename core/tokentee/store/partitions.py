"""A process's place in Redis: its connections, its lease and its notices, for each partition."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from typing import Any, Protocol

from prometheus_client import Counter
from redis.crc import key_slot

from tokentee.background import Background, wait_for_event
from tokentee.errors import SettingsError, Unavailable
from tokentee.settings import Settings
from tokentee.store.link import Lane, Link, describe
from tokentee.store.scripts import DIGESTS
from tokentee.store.topics import digit_of, hash_tags
from tokentee.store.topology import FAULTS, Topology

log = logging.getLogger(__name__)

PREFIX = "tokentee:1:"
CLUSTER_PARTITIONS = 16
BEAT = 0.5

TAKEOVERS = Counter("tokentee_takeovers", "Tasks taken from a lost worker")
CANCELS = Counter("tokentee_cancels", "Tasks cancelled", ["cause"])


def millis(seconds: float) -> int:
    return max(1, round(seconds * 1000))


class Role(Protocol):
    """What a gateway or a worker does with what Redis tells it."""

    def joined(self, partition: "Partition") -> None: ...

    def notified(self, partition: "Partition", words: list[bytes]) -> None: ...

    def missed(self, partition: "Partition") -> None:
        """Notices or writes may have been lost: read the state again."""

    def profile(self) -> bytes:
        """What a worker announces of itself; empty for a gateway."""


class Partition:
    """Keys that share a hash tag, so that one script may touch any of them."""

    def __init__(self, store: "Store", tag: str) -> None:
        self.member = store.member
        self.slot = key_slot(tag.encode())
        prefix = f"{PREFIX}{{{tag}}}:"
        self._jobs = prefix + "job:"
        self._keys = (2, prefix + "a", prefix + "b")
        self._store = store
        line = (store.topology, self.slot)
        self.link = Link(*line, self._missed)
        # Requests can be many megabytes, and tokens must not queue behind them.
        self._bulk = Link(*line, self._missed)
        self._lane = Lane(*line, prefix + self.member, lambda words: store.role.notified(self, words), self._missed)
        self.lines = (self.link, self._bulk, self._lane)
        self.fault: str | None = "not connected yet"
        self._renewed_at = self._judges_from = 0.0

    def _missed(self) -> None:
        self._store.role.missed(self)

    async def run(self, script: str, *arguments: bytes | str | int, bulk: bool = False) -> Any:
        return await (self._bulk if bulk else self.link).call("EVALSHA", DIGESTS[script], *self._keys, *arguments)

    async def put_job(self, task_id: str, job: bytes) -> None:
        """Jobs stay out of scripts, where Redis would copy and hash them. A full Redis refuses a submit here."""
        await self._bulk.call("SET", self._jobs + task_id, job, "NX", "EX", 10)

    async def get_job(self, task_id: bytes, size: int) -> bytes | None:
        job: bytes | None = await self._bulk.call("GET", self._jobs + task_id.decode(), reply_bytes=size)
        return job

    async def beat(self) -> None:
        store = self._store
        await wait_for_event(self._lane.up, BEAT)
        while True:
            more, fault = False, None
            try:
                more = await self._renew_and_sweep()
                for line in self.lines:
                    if not await wait_for_event(line.up, BEAT):
                        raise Unavailable(line.fault)
            except Unavailable as error:
                fault = error.message
            if fault != self.fault and (fault or store.was_ready.is_set()):
                log.log(logging.WARNING if fault else logging.INFO, "%s", fault or "Redis is back")
            self.fault = fault
            if not store.fault:
                store.was_ready.set()
            await asyncio.sleep(0 if more else min(BEAT, store.settings.lease / 12))

    async def _renew_and_sweep(self) -> bool:
        """Returns whether more sweeping is due."""
        settings, now = self._store.settings, time.monotonic()
        # Whatever kept this process from Redis may have kept others too, so they get a lease's time to come back.
        if self._renewed_at and now - self._renewed_at > settings.lease / 2:
            self._judges_from = now + settings.lease
        times = millis(settings.lease), millis(settings.orphan_timeout)
        more, taken, cancelled = await self.run(
            "beat", self.member, *times, self._store.role.profile(), int(now >= self._judges_from)
        )
        self._renewed_at = now
        TAKEOVERS.inc(taken)
        CANCELS.labels("unwatched").inc(cancelled)
        return bool(more)

    async def follow_sentinel(self) -> None:
        """A demoted primary goes on taking writes until Sentinel gets round to telling it."""
        while True:
            await asyncio.sleep(1)
            with suppress(*FAULTS):
                primary = await self._store.topology.locate(self.slot)
                for line in self.lines:
                    if line.address != primary:
                        line.reconnect()


class Store:
    """Connects in the background, so a process starts, and says why it is not ready, while Redis is away."""

    def __init__(self, settings: Settings, role: Role) -> None:
        if not settings.redis_url:
            raise SettingsError("Set TOKENTEE_REDIS_URL, or run `tokentee serve`, which starts a Redis of its own.")
        self.settings = settings
        self.role = role
        self.topology = Topology(settings.redis_url)
        self.member = secrets.token_hex(8)
        self.was_ready = asyncio.Event()
        self._partitions: list[Partition] = []
        self._detect_fault = "not connected yet"
        self._connections, self._beats = Background(), Background()

    async def __aenter__(self) -> "Store":
        self._beats.start(self._join())
        await wait_for_event(self.was_ready, 1)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._beats.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(3):
                await asyncio.gather(*map(self._leave, self._partitions))
        await self._connections.close()

    @property
    def fault(self) -> str | None:
        """Why this process cannot serve, if it cannot."""
        if not self._partitions:
            return Unavailable(self._detect_fault).message
        return next((partition.fault for partition in self._partitions if partition.fault), None)

    @property
    def partitions(self) -> list[Partition]:
        if not self._partitions:
            raise Unavailable(self._detect_fault)
        return self._partitions

    def partition_of(self, topic: str) -> Partition:
        partitions = self.partitions
        return partitions[int(digit_of(topic), 16) % len(partitions)]

    async def _join(self) -> None:
        while True:
            try:
                await self.topology.detect()
                break
            except FAULTS as fault:
                if describe(fault) != self._detect_fault:
                    self._detect_fault = describe(fault)
                    log.warning("%s", self.fault)
                await asyncio.sleep(0.2)
        self._partitions = [
            Partition(self, tag) for tag in hash_tags(CLUSTER_PARTITIONS if self.topology.is_cluster else 1)
        ]
        for partition in self._partitions:
            self.role.joined(partition)
            for line in partition.lines:
                self._connections.start(line.run())
            self._beats.start(partition.beat())
            if self.topology.service:
                self._beats.start(partition.follow_sentinel())
        await self.was_ready.wait()
        with suppress(Unavailable):
            info = await self._partitions[0].link.call("INFO", "memory")
            if b"maxmemory_policy:noeviction" not in info and b"maxmemory:0\r" not in info:
                log.warning("Redis may evict running answers when it is full. Set its maxmemory-policy to noeviction.")

    async def _leave(self, partition: Partition) -> None:
        with suppress(Unavailable):
            while await partition.run("leave", self.member):
                pass
