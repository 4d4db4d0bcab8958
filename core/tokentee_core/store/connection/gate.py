"""Lets only a few links at a time do something slow with one server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Gate:
    """A Cluster takes 80 links. If all shook hands at once on a busy machine, all would time out, again and again."""

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)
        self._timeouts = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """When one times out, so do those that are waiting, since the server may be gone and have a successor."""
        timeouts = self._timeouts
        async with self._turns:
            if self._timeouts != timeouts:
                raise TimeoutError
            try:
                yield
            except TimeoutError:
                self._timeouts += 1
                raise
