"""One partition of the store: the keys that share a hash tag, so that one script may touch any of them."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from redis.crc import key_slot

from tokentee_core.blobs import in_parts
from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import submitting
from tokentee_core.store.codec.notices import Notice
from tokentee_core.store.codec.script import ScriptCall
from tokentee_core.store.connection.link import Command, CommandLink, Refused, Subscription
from tokentee_core.store.connection.replication import Replication
from tokentee_core.store.connection.scripts import DIGESTS
from tokentee_core.store.connection.topology import Topology
from tokentee_core.store.task_log import log_aborted

log = logging.getLogger(__name__)


FORMAT = 1
"""The version of the stored format."""
SMALL_BYTES = 1 << 14
"""No more of a job or a transcript than this travels on the link that tokens and cancels use."""
BULK_BYTES = 1 << 18
"""Anything larger travels in parts of this size, which take turns."""
BULK_CALLS_AT_ONCE = 16
CALLS_AT_ONCE = 8
"""For each tenant. A link is first come, first served, so a burst has to wait before it and not in it."""
LONGEST_STRING_JOB = 1 << 23
"""A longer one is stored as a list. lua/lib/bytes.lua says why."""
UNSUBMITTED_JOB_STAYS = 60
DURABLE_WITHIN = 15


class Listener(Protocol):
    def on_notice(self, partition: Partition, notice: Notice) -> None: ...

    def resync(self, partition: Partition) -> None:
        """Reads its state from Redis again, because notices or writes may have been lost."""


class Partition:
    """`member` is the name of this process in Redis. `on_refused` gets what Redis says when it refuses a call."""

    def __init__(
        self,
        topology: Topology,
        prefix: str,
        tag: str,
        member: str,
        listener: Listener,
        on_refused: Callable[[str], None],
    ) -> None:
        self.member = member
        self.slot = key_slot(tag.encode())
        self.fault: str | None = "not connected yet"
        self.admitted = asyncio.Event()
        """It is set while this worker is announced here, which it must be to take any work."""
        self.has_updates = asyncio.Event()
        """It is set when a script has said that there are updates to forward."""
        self._prefix = f"{prefix}:{FORMAT}:{{{tag}}}:"
        self._keys = (2, self._prefix + "a", self._prefix + "b")  # lua/lib/base.lua says what these are for.
        self._on_refused = on_refused
        resync, on_notice = partial(listener.resync, self), partial(listener.on_notice, self)
        self.commands = CommandLink(topology, self.slot, resync)
        self._bulk = CommandLink(topology, self.slot, resync)
        self._bulk_turns = asyncio.Semaphore(BULK_CALLS_AT_ONCE)
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, CALLS_AT_ONCE))
        self._lease = CommandLink(topology, self.slot, resync)
        self.subscription = Subscription(topology, self.slot, self._prefix + member, on_notice, resync)
        self.replication = Replication(topology, self.slot, self._prefix + "pulse", self.commands, on_refused)
        self.links = (self.commands, self._bulk, self._lease, self.replication.link, self.subscription)

    def has_been_steady_for(self, seconds: float) -> bool:
        """If not, other processes may be missing for the same cause, such as a failover."""
        since = time.monotonic() - seconds
        return not self.replication.short_since and all(link.dropped_at < since for link in self.links)

    async def durably[T](self, work: Callable[[], Awaitable[T]], if_: Callable[[T], object] = lambda _: True) -> T:
        """Returns once what `work` has written or read would survive a failover. After one, it is called again.

        `if_` says whether a result needs that. One that shows a task's end does, since nobody looks again after it.
        """
        result = await work()
        if not (self.replication.is_needed and if_(result)):
            return result
        try:
            async with asyncio.timeout(DURABLE_WITHIN):
                while if_(result) and not await self.replication.confirm():
                    result = await work()
        except TimeoutError:
            raise Unavailable("a failover is under way") from None
        return result

    async def run[T](self, call: ScriptCall[T]) -> T:
        return await self._run(self.commands, call)

    async def run_durably[T](self, call: ScriptCall[T], if_: Callable[[T], object] = lambda _: True) -> T:
        return await self.durably(partial(self.run, call), if_)

    async def run_bulk[T](self, call: ScriptCall[T]) -> T:
        """Runs a script that takes or returns up to BULK_BYTES."""
        async with self._bulk_turns:
            return await self._run(self._bulk, call)

    async def run_in_turn[T](self, tenant: str, call: ScriptCall[T], first: Command = ()) -> T:
        """Runs a script that a tenant may bring in bursts, after the command `first`."""
        async with self._turns[tenant]:
            return await self._run(self.commands, call, first)

    async def run_for_lease[T](self, call: ScriptCall[T]) -> T:
        return await self._run(self._lease, call)

    async def _run[T](self, link: CommandLink, call: ScriptCall[T], first: Command = ()) -> T:
        script = "EVALSHA", DIGESTS[call.script], *self._keys, *call.arguments
        commands = (first, script) if first else (script,)
        faults, aborted, has_urgent_updates, result = await self._call(link, *commands)
        if has_urgent_updates:
            self.has_updates.set()
        for row in aborted:
            log_aborted(*row)
        for task_id, cause in faults:
            fields = {"taskId": task_id.decode(), "script": call.script, "cause": cause.decode(errors="replace")}
            log.error("a script failed on a task", extra={"fields": fields})
        return call.decode(result)

    async def _call(self, link: CommandLink, *commands: Command) -> Any:
        try:
            return await link.call(*commands)
        except Refused as refusal:
            self._on_refused(refusal.message)
            raise

    async def run_with_job[T](self, tenant: str, task_id: str, job: list[bytes], call: ScriptCall[T]) -> T:
        """Stores the job's pieces first, which a full Redis refuses."""
        if (size := sum(map(len, job))) <= SMALL_BYTES:
            store_job = "SET", self._job_key(task_id), b"".join(job), "NX", "EX", UNSUBMITTED_JOB_STAYS
            return await self.run_in_turn(tenant, call, store_job)
        for number, part in enumerate(in_parts(job, BULK_BYTES)):
            start, as_list = number * BULK_BYTES, size > LONGEST_STRING_JOB
            await self.run_bulk(submitting.append_job(task_id, start, part, UNSUBMITTED_JOB_STAYS, as_list))
        return await self.run_in_turn(tenant, call)

    async def get_job(self, task_id: str, size: int) -> bytes:
        """It is shorter than `size` if the task has ended meanwhile."""
        if size <= SMALL_BYTES:
            return await self._call(self.commands, ("GET", self._job_key(task_id))) or b""
        numbers = range(math.ceil(size / BULK_BYTES))
        return b"".join([await self.run_bulk(submitting.read_job(task_id, number, BULK_BYTES)) for number in numbers])

    def _job_key(self, task_id: str) -> str:
        return f"{self._prefix}job:{task_id}"
