"""Small tools for sharing an event loop."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)


class Background:
    """Owns tasks. Unlike in a TaskGroup, one task's bug is logged and leaves the others running."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            # Cancelled again if need be: on Python 3.11, `wait_for` inside a library can swallow a cancel.
            await asyncio.wait(self._tasks, timeout=0.1)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class Turnstile:
    """Lets a few callbacks through in each turn of the event loop, in order, so that a crowd holds up no tokens."""

    def __init__(self, per_turn: int) -> None:
        self._per_turn = self._room = per_turn
        self._line: deque[Callable[[], object]] = deque()

    def admit(self, callback: Callable[[], object]) -> None:
        if self._room == self._per_turn:
            asyncio.get_running_loop().call_soon(self._next_turn)
        if self._room:
            self._room -= 1
            callback()
        else:
            self._line.append(callback)

    def _next_turn(self) -> None:
        self._room = self._per_turn
        while self._line and self._room:
            self.admit(self._line.popleft())


async def breathe(after_bytes: int) -> None:
    """Lets tokens through between the steps of a large job. A token takes several turns of the loop."""
    if after_bytes > 1 << 18:
        await asyncio.sleep(0.001)
