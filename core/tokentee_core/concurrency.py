"""Small tools for sharing an event loop."""

import asyncio
import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Hashable
from typing import Any
from weakref import WeakKeyDictionary

log = logging.getLogger(__name__)


class Background:
    """Owns tasks. Unlike in a TaskGroup, one task's bug is logged and leaves the others running.

    Tasks that the process cannot work without get a `died`, which such a bug sets.
    """

    def __init__(self, died: asyncio.Event | None = None) -> None:
        self._died = died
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
            # A task may need a second cancel, because a library's own timeout can swallow one.
            await asyncio.wait(self._tasks, timeout=0.1)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("an essential loop died" if self._died else "a background task failed", exc_info=error)
            if self._died:
                self._died.set()


class LoopDied(Exception):
    """The process has to exit, so that it is started again. The cause has been logged."""


async def run_unless_died(work: Coroutine[Any, Any, object], died: asyncio.Event) -> None:
    """Cancels the work and raises LoopDied if `died` is set first."""
    working, watching = asyncio.create_task(work), asyncio.create_task(died.wait())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        watching.cancel()
        await asyncio.wait([working])
    if died.is_set():
        raise LoopDied
    working.result()


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


async def wait_while(condition: Callable[[], bool], seconds: float | None) -> None:
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


class TurnLimiter:
    """Runs only a few callbacks in each turn of the event loop, so that tokens can pass in between.

    The callbacks of one owner run in order, and owners take turns.
    """

    def __init__(self, per_turn: int) -> None:
        self._per_turn = self._left = per_turn
        self._waiting: OrderedDict[Hashable, deque[Callable[[], object]]] = OrderedDict()

    def run(self, callback: Callable[[], object], owner: Callable[[], Hashable] = tuple) -> None:
        """`owner` is called only if the callback has to wait."""
        if self._left == self._per_turn:
            asyncio.get_running_loop().call_soon(self._next_turn)
        if self._left:
            self._left -= 1
            callback()
        else:
            self._waiting.setdefault(owner(), deque()).append(callback)

    def _next_turn(self) -> None:
        self._left = self._per_turn
        while self._waiting and self._left:
            owner, callbacks = self._waiting.popitem(last=False)
            if len(callbacks) > 1:
                self._waiting[owner] = callbacks
            self.run(callbacks.popleft())


_bulk_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def yield_after_bulk(size: int) -> None:
    """Lets other work run after a step that handled many bytes. It sleeps, since a token needs several loop turns."""
    if size > 1 << 21:
        # The longest steps take turns, since several in a row would add up.
        async with _bulk_turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await asyncio.sleep(0)  # uvloop starts a timer from when this turn began, which is before the step.
            await asyncio.sleep(0.005 + size / 1.5e9)
    elif size > 1 << 18:
        await asyncio.sleep(0.001)
