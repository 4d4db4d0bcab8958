"""Hands a response's body to a callback, whenever the scheduler says that it is time to read."""

import asyncio
import re
from collections.abc import Callable

from tokentee_workers.upstream.exchange import Exchange
from tokentee_workers.upstream.read_scheduler import ReadScheduler

Consumer = Callable[[bytes, float], bool]
"""It gets the bytes and the loop's time, and returns True when it wants no more."""


class BodyReader:
    def __init__(self, exchange: Exchange, scheduler: ReadScheduler) -> None:
        self.response = exchange.response
        self.fd = exchange.connection.fd
        self.read_at, self.weight = 0.0, 1
        self.is_finished = False
        """The body has ended, or the consumer has had enough."""
        self._exchange = exchange
        self._scheduler = scheduler
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._error: Exception | None = None
        self._last_events = b""

    async def run(self, consume: Consumer, after_output: re.Pattern[bytes] | None = None) -> None:
        """Returns when it is finished. Raises what the consumer raises, or Failure if the body is cut.

        `after_output` finds a line from which on the body has no output. Under load, those last events wait for the
        ending's turn, since they cost more to read than the tokens before them.
        """
        self._consume: Consumer = consume
        self._after_output = after_output
        try:
            self.resume()
            await self._ended
            if self._last_events and consume(self._last_events, self.read_at):
                return
            if self._error:
                raise self._error
        finally:
            self._scheduler.remove(self)
            del self._consume, self._error

    def pause(self) -> None:
        """The socket's buffer then fills, which makes the upstream wait."""
        self._scheduler.remove(self)

    def resume(self) -> None:
        if not self.is_finished:
            self._scheduler.read_soon(self)

    def has_waiting(self, size: int) -> bool:
        return self._exchange.connection.has_waiting(size)

    def read(self, now: float) -> int:
        """Returns the number of bytes that it passed on."""
        response = self.response
        if not (response.compressed or response.ended):
            self._exchange.receive()
        body, last_events = response.take_body(), b""
        if response.ended and not response.compressed:
            body, last_events = self._split_off_last_events(body)
        try:
            if body and self._consume(body, now):
                self._end(None)
            elif response.compressed:
                self._scheduler.read_again(self)
            elif response.ended:
                self._last_events = last_events
                self._end(response.failure)
        except Exception as error:
            self._end(error)
        return len(body)

    def _split_off_last_events(self, body: bytes) -> tuple[bytes, bytes]:
        found = self._scheduler.endings.by_tick and self._after_output and self._after_output.search(body)
        cut = body.rfind(b"\n", 0, found.start()) + 1 if found else len(body)
        return body[:cut], body[cut:]

    def _end(self, error: Exception | None) -> None:
        self.is_finished, self._error = True, error
        self._scheduler.remove(self)
        self._scheduler.endings.add(self._ended)
