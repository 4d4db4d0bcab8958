"""Decides when each upstream socket is read.

A read costs a system call here, an append in Redis and a write in the gateway, whether it holds one token or five. So
when many streams are busy, each socket rests after a read and gathers tokens. With few streams nothing waits.
"""

import asyncio
from collections import deque
from typing import Protocol

TICK = 0.004
GATHER_PER_STREAM = 60e-6
LONGEST_GATHER = 0.076
GATHER_FROM = 0.008
"""Below this, pausing a socket costs more than it saves."""
CENSUS = 0.1
BYTES_PER_TURN = 1 << 18
A_FLOOD = 1 << 14
"""A read this large gains nothing from gathering."""
ENDINGS_PER_TICK = 8


class Paced(Protocol):
    resting: bool

    def drain(self, now: float) -> int: ...

    def rest(self) -> None: ...

    def wake(self) -> None: ...


class Pacer:
    """One for all of a worker's streams."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._gather = 0.0
        self._ready: deque[Paced] = deque()
        self._resting: deque[tuple[float, list[Paced]]] = deque()
        self._endings: deque[asyncio.Future[None]] = deque()
        self._ticking = False
        self._busy: set[Paced] = set()
        self._census_ends = 0.0

    def arrived(self, tap: Paced) -> None:
        if not self._ready:
            self._loop.call_soon(self._drain)
        self._ready.append(tap)

    async def turn_to_end(self) -> None:
        """Ending a task costs as much as dozens of tokens, so under load a wave of endings is spread out."""
        if self._resting or self._endings:
            self._endings.append(turn := self._loop.create_future())
            self._keep_ticking()
            await turn

    def _drain(self) -> None:
        ready, resting, room, now = self._ready, [], BYTES_PER_TURN, self._loop.time()
        self._count(now)
        while ready and room > 0:
            tap = ready.popleft()
            room -= (size := tap.drain(now))
            if self._gather and size < A_FLOOD:
                tap.rest()
                resting.append(tap)
            elif tap.resting:
                tap.wake()
        if ready:
            self._loop.call_soon(self._drain)
        if resting:
            self._resting.append((now + self._gather, resting))
            self._keep_ticking()

    def _count(self, now: float) -> None:
        """The gather follows the number of busy streams: up at once, and down when a census ends."""
        busy = 0
        if now >= self._census_ends:
            busy = len(self._busy) if now < self._census_ends + CENSUS else 0
            self._gather, self._census_ends = 0.0, now + CENSUS
            self._busy.clear()
        self._busy.update(self._ready)
        gather = min(max(busy, len(self._busy)) * GATHER_PER_STREAM, LONGEST_GATHER)
        if gather >= GATHER_FROM:
            self._gather = max(self._gather, gather)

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
        for _ in range(min(len(self._endings), ENDINGS_PER_TICK * (1 if self._resting else 4))):
            if not (turn := self._endings.popleft()).done():
                turn.set_result(None)
        self._keep_ticking()
