"""Background tasks with an owner."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger(__name__)


class Background:
    """Unlike in a TaskGroup, one task's bug is logged and leaves the others running."""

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
