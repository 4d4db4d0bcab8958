"""Hands a response's bytes to a callback as they arrive.

This is the one module that reaches into aiohttp. Its StreamReader wakes a task for every read, does more book-keeping
per HTTP chunk than parsing the chunk takes, and drops what it has buffered when the connection is cut.
"""

import asyncio
import socket
import sys
from collections import deque
from collections.abc import Callable

import aiohttp

from tokentee_workers.pacer import Pacer

CHUNKS_PER_TURN = 256
CAN_GATHER = sys.platform == "linux"
"""Lowering the mark must report bytes that are already waiting, which is tested only there."""

_taps: dict[aiohttp.StreamReader, "Tap"] = {}


class _Diverted(aiohttp.StreamReader):
    __slots__ = ()

    # Called twice for each HTTP chunk, and a builtin that does nothing is the cheapest thing to call.
    begin_http_chunk_receiving = end_http_chunk_receiving = staticmethod(tuple)  # type: ignore[assignment]

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        buffer = self._buffer
        if not buffer:
            tap = _taps[self]
            tap.pacer.arrived(tap)
        elif len(buffer) == CHUNKS_PER_TURN or size > 4096:
            _taps[self].pause(True)  # Or the event loop would go on reading megabytes from this one socket.
        buffer.append(data)
        return False

    def feed_eof(self) -> None:
        _taps[self].body_ended(None)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        super().set_exception(exc, *cause)
        _taps[self].body_ended(exc)


class Tap:
    """`consume` gets the bytes and the time, and returns True when it wants no more."""

    __slots__ = (
        "_at_eof",
        "_buffer",
        "_consume",
        "_content",
        "_ended",
        "_held",
        "_paused",
        "_transport",
        "low_water",
        "pacer",
        "read_at",
    )

    def __init__(self, response: aiohttp.ClientResponse, pacer: Pacer, consume: Callable[[bytes, float], bool]) -> None:
        self.pacer = pacer
        self.low_water, self.read_at = 1, 0.0
        self._content = response.content
        # There is no connection if the whole body has come already.
        self._transport = response.connection.transport if response.connection else None
        self._consume = consume
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._held = self._paused = self._at_eof = False

    async def run(self) -> None:
        """Returns when the body ends or `consume` has enough. Raises what `consume` or the connection raises."""
        content = self._content
        if type(content) is not aiohttp.StreamReader:  # There is no body.
            return
        self._buffer = list(content._buffer)
        content._buffer = self._buffer  # type: ignore[assignment]
        content.__class__ = _Diverted
        _taps[content] = self
        try:
            if self._buffer:
                self.pacer.arrived(self)
            if content.is_eof() or content.exception():
                self.body_ended(content.exception())
            else:
                content._protocol.resume_reading()
            await self._ended
            await self.pacer.turn_to_end()
        finally:
            self.hold(False)
            self.wait_for(1)
            self._transport, self._buffer = None, []  # The pacer may still have this tap.
            content._buffer, content._size = deque(), 0
            content.__class__ = aiohttp.StreamReader
            del _taps[content]
            if self._at_eof and not content.is_eof():
                content.feed_eof()  # This returns the connection to the pool.

    def body_ended(self, fault: BaseException | None) -> None:
        self._at_eof = fault is None
        self.drain(asyncio.get_running_loop().time())
        self._end(fault)

    def drain(self, now: float) -> int:
        """Returns how many bytes there were."""
        data = b"".join(self._buffer)
        self._buffer.clear()
        try:
            if data and not self._ended.done() and self._consume(data, now):
                self._end(None)
        except Exception as error:
            self._end(error)
        if self._paused:
            self.pause(self._held)
        return len(data)

    def wait_for(self, low_water: int) -> None:
        """The kernel reports the socket only once it holds this many bytes, or is closed."""
        if CAN_GATHER and self._transport and not self._transport.is_closing() and low_water != self.low_water:
            self.low_water = low_water
            self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_water)

    def hold(self, held: bool) -> None:
        """Pushes back on the upstream."""
        self._held = held
        self.pause(held)

    def pause(self, paused: bool) -> None:
        if self._transport and not self._transport.is_closing() and paused != self._paused:
            self._paused = paused
            self._transport.pause_reading() if paused else self._transport.resume_reading()

    def _end(self, fault: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_exception(fault) if fault else self._ended.set_result(None)
