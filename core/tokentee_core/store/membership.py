"""A process's place in Redis: it joins every partition, keeps its lease there, and leaves in order."""

import asyncio
import logging
import secrets
from contextlib import suppress
from typing import Protocol

from tokentee_core.announcement import Announcement
from tokentee_core.concurrency import Background, wait_for_event
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError, Unavailable
from tokentee_core.store.admitter import Admitter
from tokentee_core.store.codec import leasing, searching
from tokentee_core.store.connection.link import describe
from tokentee_core.store.connection.topology import FAULTS, Topology
from tokentee_core.store.forwarder import Forwarder
from tokentee_core.store.lease import RENEW_EVERY, RENEW_SOON, Lease
from tokentee_core.store.partition import Listener, Partition
from tokentee_core.store.servers import describe_primaries
from tokentee_core.store.topics import digit_of, hash_tags, home_of

log = logging.getLogger(__name__)

CLUSTER_PARTITIONS = 16
ASK_FOR_MEMORY_EVERY = 60
BYTES_PER_TENANT_WITHOUT_MAXMEMORY = 16 << 30


class Role(Listener, Protocol):
    """What a gateway or a worker does with what Redis tells it."""

    def on_join(self, partition: Partition) -> None: ...


class Store:
    """Connects in the background, so a process starts, and says why it is not ready, while Redis is away.

    A worker gives the `upstreams` that it serves.
    """

    def __init__(self, settings: Settings, role: Role, upstreams: dict[str, Announcement] | None = None) -> None:
        if not settings.redis_url:
            raise SettingsError("Set TOKENTEE_REDIS_URL, or run `tokentee serve`, which starts a Redis of its own.")
        self.settings = settings
        self.member = secrets.token_hex(8)
        self._role = role
        self._announce = None
        if upstreams:
            self._announce = leasing.announce(self.member, settings.worker_concurrency, upstreams, [*settings.webhooks])
        self._topology = Topology(settings.redis_url)
        self._was_ready = asyncio.Event()
        self._partitions: list[Partition] = []
        self._forwarders: list[Forwarder] = []
        self._admitters: dict[str, Admitter] = {}
        self._join_fault = "not connected yet"
        self._logged: set[str] = set()
        """What has been logged since Redis was last back."""
        self._memory_per_partition = 0
        self.died = asyncio.Event()
        """It is set once a loop has died that this process cannot work without."""
        self._links, self._upkeep = Background(self.died), Background(self.died)

    async def __aenter__(self) -> Store:
        self._upkeep.start(self._join())
        await wait_for_event(self._was_ready, 1)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._upkeep.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(3):
                await asyncio.gather(*map(self._leave, self._partitions))
        await self._links.close()
        await self._topology.close()

    @property
    def fault(self) -> str | None:
        """Why this process cannot serve, if it cannot."""
        if not self._partitions:
            return Unavailable(self._join_fault).message
        return next((partition.fault for partition in self._partitions if partition.fault), None)

    @property
    def bytes_per_tenant(self) -> int:
        """What a tenant may keep in one partition."""
        tenants = {entry.partition(":")[0] for entry in self.settings.api_keys}
        share = self._memory_per_partition // min(len(tenants) or 1, 2)
        return self.settings.max_stored_bytes_per_tenant or share or BYTES_PER_TENANT_WITHOUT_MAXMEMORY

    @property
    def partitions(self) -> list[Partition]:
        if not self._partitions:
            raise Unavailable(self._join_fault)
        return self._partitions

    def partition_of(self, topic: str) -> Partition:
        partitions = self.partitions
        return partitions[int(digit_of(topic), 16) % len(partitions)]

    def admitter_of(self, tenant: str) -> Admitter:
        if tenant not in self._admitters:
            self._admitters[tenant] = Admitter(self.partition_of(home_of(tenant)), self._upkeep)
        return self._admitters[tenant]

    async def forward_updates(self) -> None:
        """Returns once what the scripts so far have left for other partitions has arrived there."""
        await asyncio.gather(*(forwarder.forward() for forwarder in self._forwarders))

    async def _join(self) -> None:
        await self._detect_topology()
        tags = hash_tags(CLUSTER_PARTITIONS if self._topology.is_cluster else 1)
        role, prefix = self._role, self.settings.redis_prefix
        self._partitions = [Partition(self._topology, prefix, tag, self.member, role, self._log_once) for tag in tags]
        for partition in self._partitions:
            role.on_join(partition)
            for link in partition.links:
                self._links.start(link.run())
            self._links.start(partition.replication.run())
            self._forwarders.append(Forwarder(partition, self.partition_of, self.settings.usage_retention))
            self._upkeep.start(self._forwarders[-1].run())
            self._upkeep.start(self._keep_lease(partition))
            if self._topology.is_sentinel:
                self._upkeep.start(self._follow_sentinel(partition))
        await self._was_ready.wait()
        for partition in self._partitions:
            self._upkeep.start(self._index_earlier_tasks(partition))
        while True:
            with suppress(Unavailable):
                await self._ask_for_memory()
            await asyncio.sleep(ASK_FOR_MEMORY_EVERY)

    async def _index_earlier_tasks(self, partition: Partition) -> None:
        state = "more"
        while state != "done":
            await asyncio.sleep(1 if state == "wait" else 0.005)
            try:
                state = await partition.run_bulk(searching.index_earlier(self.member))
            except Unavailable:
                state = "wait"

    async def _ask_for_memory(self) -> None:
        servers = await describe_primaries(self._partitions)
        smallest = min(server.max_memory or 0 for server in servers)
        self._memory_per_partition = smallest * len(servers) // len(self._partitions)
        if any(server.max_memory and server.eviction_policy != "noeviction" for server in servers):
            self._log_once("Redis may evict running answers when it is full. Set its maxmemory-policy to noeviction.")

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.warning("%s", message)

    async def _detect_topology(self) -> None:
        while True:
            try:
                return await self._topology.detect()
            except FAULTS as fault:
                self._join_fault = describe(fault)
                self._log_once(Unavailable(self._join_fault).message)
                await asyncio.sleep(0.2)

    async def _keep_lease(self, partition: Partition) -> None:
        lease = Lease(partition, self.settings, self._announce)
        await wait_for_event(partition.subscription.up, RENEW_EVERY)
        while True:
            wait, fault = RENEW_SOON, None
            try:
                wait = await lease.renew()
                for link in partition.links:
                    if not await wait_for_event(link.up, RENEW_EVERY):
                        raise Unavailable(link.fault)
                fault = _disagreement(lease.contested) if lease.contested else None
            except Unavailable as error:
                fault = error.message
            self._report(partition, fault)
            await asyncio.sleep(wait)

    def _report(self, partition: Partition, fault: str | None) -> None:
        before, partition.fault = partition.fault, fault
        if fault:
            self._log_once(fault)
        elif before and not self.fault:
            if self._was_ready.is_set():
                log.info("Redis is back")
            self._logged.clear()
            self._was_ready.set()

    async def _follow_sentinel(self, partition: Partition) -> None:
        """Sentinel has to be asked, because a demoted primary goes on taking writes until Sentinel tells it."""
        while True:
            await asyncio.sleep(RENEW_EVERY)
            with suppress(*FAULTS):
                primary = await self._topology.locate(partition.slot)
                for link in partition.links:
                    if link.address != primary:
                        link.reconnect()

    async def _leave(self, partition: Partition) -> None:
        with suppress(Unavailable):
            while await partition.run(leasing.leave(self.member)):
                pass


def _disagreement(upstreams: list[str]) -> str:
    return (
        f"This worker takes no tasks, because another worker on this Redis has another url or kind for the upstream "
        f"{', '.join(sorted(set(upstreams)))}. Give each deployment its own redis_prefix. If both are meant to serve "
        "that name, set urls_may_differ on the upstream."
    )
