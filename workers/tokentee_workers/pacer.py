"""Decides when each upstream socket is read.

A read costs a system call here, an append in Redis and a write in the gateway, whether it holds one token or five. So
when many streams are busy, the kernel is told to report a socket only once several tokens have gathered in it. With
few streams nothing waits.
"""

import asyncio
import random
from collections import deque
from functools import partial
from typing import Protocol

from tokentee.background import Turnstile

TICK = 0.003
GATHER_PER_STREAM = 75e-6
GATHER_FROM = 0.008
LONGEST_GATHER = 0.085
PATIENCE = 1.25
"""A stream that has slowed down is read anyway after this many times the gather."""
MOST_GATHERED = 1 << 14
CENSUS = 0.15
BYTES_PER_TURN = 1 << 18
FEWEST_ENDINGS, MOST_ENDINGS = 1, 24
"""In a tick: while tokens are flowing, and when they are not or an ending has waited too long."""
ENDINGS_WAIT = 0.2


class Paced(Protocol):
    read_at: float
    low_water: int

    def drain(self, now: float) -> int: ...

    def wait_for(self, low_water: int) -> None: ...

    def pause(self, paused: bool) -> None: ...


class Pacer:
    """One for all of a worker's streams."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._gather = 0.0
        self._ready: deque[Paced] = deque()
        self._backlog: deque[Paced] = deque()
        self._gathering: deque[tuple[float, float, list[Paced]]] = deque()
        """Streams that were read together: when that was, and when to stop waiting for more."""
        self._endings: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._turnstile = Turnstile(MOST_ENDINGS // 3)
        self._ticking = False
        self._busy: set[Paced] = set()
        self._census_ends = 0.0

    def arrived(self, tap: Paced) -> None:
        # Under load the next tick takes all that are ready, so that they share one call to Redis.
        if not self._ready and not self._ticking:
            self._loop.call_soon(self._drain)
        self._ready.append(tap)

    async def turn_to_end(self) -> None:
        """Ending a task costs as much as dozens of tokens, so a wave of endings is spread out."""
        turn = self._loop.create_future()
        if self._ticking:
            self._endings.append((self._loop.time() + ENDINGS_WAIT, turn))
        else:
            self._turnstile.admit(partial(_release, turn))
        await turn

    def _drain(self) -> None:
        now = self._loop.time()
        self._count(now)
        self._read(self._ready, now)
        if self._ready and not self._backlog:
            self._loop.call_soon(self._drain_backlog)
        while self._ready:
            self._backlog.append(tap := self._ready.popleft())
            tap.pause(True)  # Reading more of it would only take time from the backlog.

    def _drain_backlog(self) -> None:
        """What one turn could not take waits apart, so that tokens that come later need not wait behind it."""
        self._read(self._backlog, self._loop.time())
        if self._backlog:
            self._loop.call_soon(self._drain_backlog)

    def _read(self, line: deque[Paced], now: float) -> None:
        drained, room, gather = [], BYTES_PER_TURN, self._gather
        while line and room > 0:
            drained.append(tap := line.popleft())
            room -= (size := tap.drain(now))
            if gather or tap.low_water > 1:
                # As many bytes as this stream brings in that time, going by this read.
                wanted = size * gather / (now - tap.read_at or TICK)
                if not 0.9 < wanted / tap.low_water < 1.1:
                    # The first wait is random, or streams that began together would always be read together.
                    share = random.random() if wanted > 4 * tap.low_water else 1
                    tap.wait_for(min(int(wanted * share), MOST_GATHERED) or 1)
            tap.read_at = now
        if gather and drained:
            self._gathering.append((now, now + gather * PATIENCE, drained))
            self._keep_ticking()

    def _count(self, now: float) -> None:
        """The gather follows the number of busy streams: up at once, and down when a census ends."""
        busy = 0
        if now >= self._census_ends:
            busy = len(self._busy) if now < self._census_ends + CENSUS else 0
            self._gather, self._census_ends = 0.0, now + CENSUS
            self._busy.clear()
        self._busy.update([tap for tap in self._ready if now - tap.read_at < CENSUS])
        gather = min(max(busy, len(self._busy)) * GATHER_PER_STREAM, LONGEST_GATHER)
        if gather >= GATHER_FROM:
            self._gather = max(self._gather, gather)

    def _keep_ticking(self) -> None:
        if not self._ticking and (self._gathering or self._endings):
            self._ticking = True
            self._loop.call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        now, has_tokens = self._loop.time(), bool(self._ready)
        self._drain()
        while self._gathering and self._gathering[0][1] <= now:
            read_at, _, taps = self._gathering.popleft()
            for tap in taps:
                if tap.read_at == read_at:
                    tap.wait_for(1)
        for count in range(min(len(self._endings), MOST_ENDINGS)):
            if count >= FEWEST_ENDINGS and has_tokens and self._endings[0][0] > now:
                break
            _release(self._endings.popleft()[1])
        self._keep_ticking()


def _release(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
