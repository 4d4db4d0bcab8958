"""Links: connections to Redis that reconnect by themselves. Their number is fixed, whatever the load.

They are built on redis-py's Connection rather than its client, which takes a pooled connection for every call in flight
and retries writes behind the caller's back.
"""

import asyncio
import math
import random
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import (
    AskError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    ResponseError,
    TryAgainError,
)

from tokentee_core.concurrency import wait_for_event
from tokentee_core.errors import Unavailable
from tokentee_core.store.codec.notices import Notice, split_notice
from tokentee_core.store.codec.script import Argument
from tokentee_core.store.connection.scripts import DIGESTS, SOURCES
from tokentee_core.store.connection.topology import ANSWER_WITHIN, FAULTS, Address, Topology, ask

Command = tuple[Argument, ...]

SILENT_TICKS, TICK = 5, 0.5
WAIT_FOR_RECONNECT = 0.5


_ADVICE = {
    "protected mode": "it is in protected mode: give it a password, and put that in redis_url",
    "unknown redis command|unknown command": (
        "it lacks a command: tokentee needs Redis 7 or later, or Valkey, with scripts and sharded pub/sub. It said: {}"
    ),
    "noperm|no permissions|can't run this command|can't access|can't publish|acl failure": (
        "its ACL refuses this user; docs/redis.md has one that is enough. It said: {}"
    ),
    "undeclared key": "it refuses keys that a script does not declare; Dragonfly needs allow-undeclared-keys",
    "certificate.verify": "its certificate is not trusted; check the host in redis_url, or add ssl_ca_certs. {}",
}
_SCRIPT_POSITION = re.compile(r" script: [0-9a-f]{40}.*")


def describe(fault: BaseException) -> str:
    said = _SCRIPT_POSITION.sub("", str(fault)).rstrip(". ") or "no answer in time"
    advice = next((advice for sign, advice in _ADVICE.items() if re.search(sign, said, re.IGNORECASE)), "{}")
    return advice.format(said)


class Refused(Unavailable):
    """Redis answered a call with an error that waiting is unlikely to mend."""


class Link:
    """Connects to a slot's primary, and again whenever that fails or falls silent. `on_resync` follows each time."""

    def __init__(self, topology: Topology, slot: int, on_resync: Callable[[], None]) -> None:
        self._topology = topology
        self._on_resync = on_resync
        self._slot = slot
        self._silent_ticks = 0
        self._stale = asyncio.Event()
        self.address: Address | None = None
        self.up = asyncio.Event()
        self.fault = "not connected yet"
        self.drops, self.dropped_at = 0, -math.inf
        """How often it has lost a connection, and when it last did."""

    async def run(self) -> None:
        while True:
            try:
                self.address = await self._topology.locate(self._slot)
                async with self._topology.connect(self.address) as connection:
                    await self._serve(connection)
            except FAULTS as fault:
                self.fault = describe(fault)
            finally:
                if was_up := self.up.is_set():
                    self.drops, self.dropped_at = self.drops + 1, time.monotonic()
                self.up.clear()
                self._dropped()
            await asyncio.sleep(random.uniform(0, 0.02 if was_up else 0.4))

    def reconnect(self) -> None:
        if self.up.is_set():
            self._stale.set()

    async def _serve(self, connection: AbstractConnection) -> None:
        self._silent_ticks = 0
        self._stale.clear()
        jobs = [asyncio.create_task(self._use(connection)), asyncio.create_task(self._watch())]
        try:
            ended, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for fault in [job.exception() for job in ended]:
                raise fault or ConnectionError("the primary has moved")
        finally:
            for job in jobs:
                job.cancel()

    async def _watch(self) -> None:
        # It counts ticks rather than seconds, so that a stall of this process is not taken for Redis's silence.
        while not await wait_for_event(self._stale, TICK):
            self._silent_ticks = self._silent_ticks + 1 if self._expects_message() else 0
            if self._silent_ticks > SILENT_TICKS:
                raise TimeoutError

    async def _use(self, connection: AbstractConnection) -> None:
        raise NotImplementedError

    def _expects_message(self) -> bool:
        return True

    def _dropped(self) -> None:
        pass


class _Dropped(Unavailable):
    pass


class CommandLink(Link):
    """Carries any number of calls at once, in order. Scripts are safe to run twice, so a dropped call is retried."""

    def __init__(self, topology: Topology, slot: int, on_resync: Callable[[], None]) -> None:
        super().__init__(topology, slot, on_resync)
        self._unsent: list[bytes] = []
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._wake = asyncio.Event()
        self._lacked_script = False

    async def call(self, *commands: Command) -> Any:
        """Sends them in one trip. Returns the last one's result, unless one of them raises."""
        packed = list(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
        try:
            return await self._send(packed)
        except _Dropped:
            return await self._send(packed)

    async def _send(self, packed: list[bytes]) -> Any:
        if not self.up.is_set():
            await wait_for_event(self.up, WAIT_FOR_RECONNECT)
            if not self.up.is_set():
                raise Unavailable(self.fault)
        replies = [asyncio.get_running_loop().create_future() for _ in packed]
        self._replies += replies
        self._unsent += packed
        self._wake.set()
        try:
            for reply in replies:
                result = await reply
            return result
        finally:
            for reply in replies:
                reply.cancel()  # Otherwise asyncio would log the errors that follow the first.

    async def _use(self, connection: AbstractConnection) -> None:
        assert self.address
        if await self._missing_scripts(connection):
            async with self._topology.loading_scripts[self.address].turn():
                await self._load_scripts(connection)
        self.up.set()
        self._on_resync()
        writer = asyncio.create_task(self._write(connection))
        try:
            await self._read(connection)
        finally:
            writer.cancel()

    async def _missing_scripts(self, connection: AbstractConnection) -> list[str]:
        async with asyncio.timeout(ANSWER_WITHIN):
            loaded = await ask(connection, "SCRIPT", "EXISTS", *DIGESTS.values())
        # A service behind a proxy may have a script on one of its servers only.
        return [name for name, is_loaded in zip(DIGESTS, loaded, strict=True) if not is_loaded or self._lacked_script]

    async def _load_scripts(self, connection: AbstractConnection) -> None:
        for name in await self._missing_scripts(connection):  # Another link may have loaded them meanwhile.
            async with asyncio.timeout(ANSWER_WITHIN):
                await ask(connection, "SCRIPT", "LOAD", SOURCES[name])
        self._lacked_script = False

    async def _write(self, connection: AbstractConnection) -> None:
        while await self._wake.wait() and connection.is_connected:
            self._wake.clear()
            unsent, self._unsent = self._unsent, []
            try:
                await connection.send_packed_command(unsent, check_health=False)
            except FAULTS:
                return  # The connection is closed now, which the reader reports.

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            result: Any
            try:
                result = await connection.read_response()
            except (MovedError, NoScriptError, ReadOnlyError) as error:
                self._lacked_script = isinstance(error, NoScriptError)
                raise  # A new connection fixes each of these.
            except AskError, TryAgainError:
                result = Unavailable("a slot is being migrated")
            except OutOfMemoryError:
                result = Refused("it is out of memory; raise maxmemory or shorten retention")
            except ResponseError as error:
                result = Refused(describe(error))
            self._silent_ticks = 0
            reply = self._replies.popleft()
            if not reply.done():
                (reply.set_exception if isinstance(result, Unavailable) else reply.set_result)(result)

    def _expects_message(self) -> bool:
        return bool(self._replies)

    def _dropped(self) -> None:
        self._unsent.clear()
        while self._replies:
            if not (reply := self._replies.popleft()).done():
                reply.set_exception(_Dropped(self.fault))


class Subscription(Link):
    """A process's subscription to its notices. Every renewal of its lease sends one, so silence means a fault."""

    def __init__(
        self,
        topology: Topology,
        slot: int,
        name: str,
        on_notice: Callable[[Notice], None],
        on_resync: Callable[[], None],
    ) -> None:
        super().__init__(topology, slot, on_resync)
        self._name = name
        self._on_notice = on_notice

    async def _use(self, connection: AbstractConnection) -> None:
        await ask(connection, "SSUBSCRIBE", self._name)
        self.up.set()
        self._on_resync()
        expected = None
        while True:
            message: Any = await connection.read_response()
            if message[0] != b"smessage":
                return  # Redis unsubscribes us when the slot moves.
            self._silent_ticks = 0
            number, notice = split_notice(message[2])
            # Notices also count from 1 when Redis has forgotten this process, perhaps since the subscription began.
            if number != expected and (expected or number == 1):
                self._on_resync()
            expected = number + 1
            if notice:
                self._on_notice(notice)
