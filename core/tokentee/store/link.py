"""Connections that stay up by themselves. Their number is fixed, however many tasks and viewers there are.

They are built on redis-py's Connection rather than its client, which takes a pooled connection for every call in flight
and retries writes behind the caller's back.
"""

import asyncio
import random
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

from tokentee.background import wait_for_event
from tokentee.errors import Unavailable
from tokentee.store.scripts import SOURCES
from tokentee.store.topology import ANSWER_WITHIN, FAULTS, Address, Topology, ask

SILENT_TICKS, TICK = 5, 0.5
BYTES_PER_TICK = 1 << 19
"""The slowest transfer, about 8 Mbit/s, that is not taken for a dead connection."""
WAIT_FOR_RECONNECT = 0.5


def describe(fault: BaseException) -> str:
    if "unknown redis command" in str(fault).lower():  # SPUBLISH, in a script.
        return "it is too old: tokentee needs Redis 7 or later, or Valkey"
    return str(fault).rstrip(".") or "no answer in time"


class _Line:
    """Connects to a slot's primary, and again whenever that fails or falls silent. `on_gap` follows each time."""

    def __init__(self, topology: Topology, slot: int, on_gap: Callable[[], None]) -> None:
        self._topology = topology
        self._on_gap = on_gap
        self._slot = slot
        self._silent_ticks = 0
        self._stale = False
        self.address: Address | None = None
        self.up = asyncio.Event()
        self.fault = "not connected yet"

    async def run(self) -> None:
        while True:
            try:
                self.address = await self._topology.locate(self._slot)
                async with self._topology.connect(self.address) as connection:
                    await self._serve(connection)
            except FAULTS as fault:
                self.fault = describe(fault)
            finally:
                was_up = self.up.is_set()
                self.up.clear()
                self._dropped()
            await asyncio.sleep(random.uniform(0, 0.02 if was_up else 0.4))

    def reconnect(self) -> None:
        self._stale = self.up.is_set()

    async def _serve(self, connection: AbstractConnection) -> None:
        self._silent_ticks, self._stale = 0, False
        jobs = [asyncio.create_task(self._use(connection)), asyncio.create_task(self._watch())]
        try:
            ended, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for fault in [job.exception() for job in ended]:
                raise fault or ConnectionError("the primary has moved")
        finally:
            for job in jobs:
                job.cancel()

    async def _watch(self) -> None:
        # Counts ticks rather than seconds: when it is this process that stalls, Redis is not to blame.
        while not self._stale:
            await asyncio.sleep(TICK)
            patience = self._patience()
            self._silent_ticks = self._silent_ticks + 1 if patience else 0
            if self._silent_ticks > patience:
                raise TimeoutError

    async def _use(self, connection: AbstractConnection) -> None:
        raise NotImplementedError

    def _patience(self) -> int:
        """In ticks, or 0 while no word is expected."""
        return SILENT_TICKS

    def _dropped(self) -> None:
        pass


class _Dropped(Unavailable):
    pass


class Link(_Line):
    """Carries any number of calls at once, in order. Scripts are safe to run twice, so a dropped call is retried."""

    def __init__(self, topology: Topology, slot: int, on_gap: Callable[[], None]) -> None:
        super().__init__(topology, slot, on_gap)
        self._unsent: list[bytes] = []
        self._replies: deque[tuple[asyncio.Future[Any], int]] = deque()
        """Each with the bytes that its call has to move."""
        self._wake = asyncio.Event()

    async def call(self, *command: bytes | str | int, reply_bytes: int = 0) -> Any:
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        try:
            return await self._send(packed, reply_bytes)
        except _Dropped:
            return await self._send(packed, reply_bytes)

    async def _send(self, packed: bytes, reply_bytes: int) -> Any:
        if not self.up.is_set():
            await wait_for_event(self.up, WAIT_FOR_RECONNECT)
            if not self.up.is_set():
                raise Unavailable(self.fault)
        reply = asyncio.get_running_loop().create_future()
        self._replies.append((reply, len(packed) + reply_bytes))
        self._unsent.append(packed)
        self._wake.set()
        return await reply

    async def _use(self, connection: AbstractConnection) -> None:
        async with asyncio.timeout(ANSWER_WITHIN):
            await connection.send_packed_command(
                connection.pack_commands([("SCRIPT", "LOAD", s) for s in SOURCES.values()])
            )
            for _ in SOURCES:
                await connection.read_response()
        self.up.set()
        self._on_gap()
        writer = asyncio.create_task(self._write(connection))
        try:
            await self._read(connection)
        finally:
            writer.cancel()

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
            except (MovedError, NoScriptError, ReadOnlyError):
                raise  # A new connection mends each of these.
            except (AskError, TryAgainError):
                result = Unavailable("a slot is being migrated")
            except OutOfMemoryError:
                result = Unavailable("it is out of memory; raise maxmemory or shorten retention")
            except ResponseError as error:
                result = Unavailable(describe(error))
            self._silent_ticks = 0
            reply, _ = self._replies.popleft()
            if not reply.done():
                (reply.set_exception if isinstance(result, Unavailable) else reply.set_result)(result)

    def _patience(self) -> int:
        return SILENT_TICKS + self._replies[0][1] // BYTES_PER_TICK if self._replies else 0

    def _dropped(self) -> None:
        self._unsent.clear()
        while self._replies:
            if not (reply := self._replies.popleft()[0]).done():
                reply.set_exception(_Dropped(self.fault))


class Lane(_Line):
    """A process's subscription to its notices. Every beat sends one, so silence means a fault."""

    def __init__(
        self,
        topology: Topology,
        slot: int,
        channel: str,
        on_notice: Callable[[list[bytes]], None],
        on_gap: Callable[[], None],
    ) -> None:
        super().__init__(topology, slot, on_gap)
        self._channel = channel
        self._on_notice = on_notice

    async def _use(self, connection: AbstractConnection) -> None:
        await ask(connection, "SSUBSCRIBE", self._channel)
        self.up.set()
        self._on_gap()
        expected = None
        while True:
            message: Any = await connection.read_response()
            if message[0] != b"smessage":
                return  # Redis unsubscribes us when the slot moves.
            self._silent_ticks = 0
            words = message[2].split(b"\t")
            number = int(words.pop(0))
            # Notices also count from 1 when Redis has forgotten this process, perhaps since the subscription began.
            if number != expected and (expected or number == 1):
                self._on_gap()
            expected = number + 1
            if words:
                self._on_notice(words)
