"""Spreads out the ends of answers. One costs as much as dozens of tokens, so a wave of them would hold tokens up."""

import asyncio
from collections import deque
from functools import partial

from tokentee_core.concurrency import TurnLimiter

PER_TURN = 8
FEWEST_PER_TICK, MOST_PER_TICK = 1, 24
LONGEST_WAIT = 0.2


class Endings:
    def __init__(self) -> None:
        self.by_tick = False
        """Whether the read scheduler is ticking, and so will call `release`."""
        self.waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._loop = asyncio.get_running_loop()
        self._limiter = TurnLimiter(PER_TURN)

    def add(self, turn: asyncio.Future[None]) -> None:
        """The future is resolved when it is this ending's turn."""
        if self.by_tick:
            self.waiting.append((self._loop.time() + LONGEST_WAIT, turn))
        else:
            self._limiter.run(partial(_give, turn))

    def release(self, now: float, tokens_wait: bool) -> None:
        """While tokens are on their way, only the fewest get their turn, and those that have waited too long."""
        for count in range(min(len(self.waiting), MOST_PER_TICK)):
            if count >= FEWEST_PER_TICK and tokens_wait and self.waiting[0][0] > now:
                break
            _give(self.waiting.popleft()[1])


def _give(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
