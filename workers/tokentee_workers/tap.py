"""Hands a response's bytes to a callback as they arrive, and spaces out reads when many streams are busy.

A read costs a system call here, an append in Redis and a write in the gateway, whether it holds one token or five. So
under load each socket is left to gather for a few milliseconds. With few streams nothing waits.

This is the one module that reaches into aiohttp. Its StreamReader wakes a task for every read, does more book-keeping
per HTTP chunk than parsing the chunk takes, and drops what it has buffered when the connection is cut.
"""

import asyncio
from collections import deque
from collections.abc import Callable

import aiohttp

TICK = 0.004
GATHER_PER_STREAM = 30e-6
LONGEST_GATHER = 0.064
GATHER_FROM = 0.008
"""Below this, pausing a socket costs more than it saves."""
ENDINGS_PER_TICK = 8
CENSUS = 0.1

_taps: dict[aiohttp.StreamReader, "Tap"] = {}


class _Diverted(aiohttp.StreamReader):
    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        if not self._buffer:
            _taps[self].arrived()
        self._buffer.append(data)
        return False

    def feed_eof(self) -> None:
        super().feed_eof()
        _taps[self].body_ended(None)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        super().set_exception(exc, *cause)
        _taps[self].body_ended(exc)

    def begin_http_chunk_receiving(self) -> None:
        pass

    def end_http_chunk_receiving(self) -> None:
        pass


class Pacer:
    """One for all of a worker's streams."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.gather = 0.0
        self._ready: list[Tap] = []
        self._resting: deque[tuple[float, list[Tap]]] = deque()
        self._endings: deque[asyncio.Future[None]] = deque()
        self._ticking = False
        self._busy: set[Tap] = set()
        self._census_ends = 0.0

    def arrived(self, tap: "Tap") -> None:
        if not self._ready:
            self._loop.call_soon(self._drain)
        self._ready.append(tap)

    async def turn_to_end(self) -> None:
        """Ending a task costs as much as dozens of tokens, so under load a wave of endings is spread out."""
        if self.gather or self._endings:
            self._endings.append(turn := self._loop.create_future())
            self._keep_ticking()
            await turn

    def _drain(self) -> None:
        ready, self._ready = self._ready, []
        now = self._loop.time()
        self._count(ready, now)
        for tap in ready:
            tap.drain(now)
        if self.gather:
            for tap in ready:
                tap.rest()
            self._resting.append((now + self.gather, ready))
            self._keep_ticking()

    def _count(self, ready: list["Tap"], now: float) -> None:
        if now >= self._census_ends:
            busy = len(self._busy) if now < self._census_ends + CENSUS else 0
            self.gather = 0.0
            self._raise_gather(busy)
            self._busy.clear()
            self._census_ends = now + CENSUS
        self._busy.update(ready)
        self._raise_gather(len(self._busy))

    def _raise_gather(self, busy: int) -> None:
        if (gather := min(busy * GATHER_PER_STREAM, LONGEST_GATHER)) >= GATHER_FROM:
            self.gather = max(self.gather, gather)

    def _keep_ticking(self) -> None:
        if not self._ticking and (self._resting or self._endings):
            self._ticking = True
            self._loop.call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        now = self._loop.time()
        while self._resting and self._resting[0][0] <= now:
            for tap in self._resting.popleft()[1]:
                tap.wake()
        for _ in range(min(len(self._endings), ENDINGS_PER_TICK)):
            if not (turn := self._endings.popleft()).done():
                turn.set_result(None)
        self._keep_ticking()


class Tap:
    """`consume` gets the bytes and the time, and returns True when it wants no more."""

    __slots__ = ("_buffer", "_consume", "_content", "_ended", "_held", "_pacer", "_transport")

    def __init__(self, response: aiohttp.ClientResponse, pacer: Pacer, consume: Callable[[bytes, float], bool]) -> None:
        self._content = response.content
        self._transport = response.connection.transport if response.connection else None
        self._pacer = pacer
        self._consume = consume
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._held = False

    async def run(self) -> None:
        """Returns when the body ends or `consume` has enough. Raises what `consume` or the connection raises."""
        content = self._content
        if type(content) is not aiohttp.StreamReader:  # There is no body.
            return
        self._buffer = content._buffer
        content.__class__ = _Diverted
        _taps[content] = self
        try:
            if self._transport and not content.exception():
                content._protocol.resume_reading()
            if content.is_eof() or content.exception():
                self.body_ended(content.exception())
            elif self._buffer:
                self.arrived()
            await self._ended
        finally:
            self.hold(False)
            self._transport = None
            self._buffer = deque()  # The pacer may still hold this tap, and must not take what comes later.
            content._buffer.clear()
            content._size = 0
            content.__class__ = aiohttp.StreamReader
            del _taps[content]

    def body_ended(self, fault: BaseException | None) -> None:
        self._transport = None  # It has gone back to the pool, and is no longer ours to pause.
        self.drain(asyncio.get_running_loop().time())
        self._end(fault)

    def arrived(self) -> None:
        self._pacer.arrived(self)

    def drain(self, now: float) -> None:
        data = b"".join(self._buffer)
        self._buffer.clear()
        try:
            if data and not self._ended.done() and self._consume(data, now):
                self._end(None)
        except Exception as error:
            self._end(error)

    def rest(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.pause_reading()

    def wake(self) -> None:
        if self._transport and not self._held and not self._transport.is_closing():
            self._transport.resume_reading()

    def hold(self, held: bool) -> None:
        """Pushes back on the upstream."""
        self._held = held
        self.rest() if held else self.wake()

    def _end(self, fault: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_exception(fault) if fault else self._ended.set_result(None)
