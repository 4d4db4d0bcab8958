"""This worker's permits to call upstreams that have `concurrency`. claiming/line.py gets them from Redis."""

import asyncio
from collections import deque
from collections.abc import Mapping


class Permits:
    """Those of one upstream."""

    def __init__(self, upstream: str, concurrency: int) -> None:
        self.upstream, self.concurrency = upstream, concurrency
        self.held = 0
        self.changed = asyncio.Event()
        """It is set when Redis should be told or asked again."""
        self._asking: deque[asyncio.Future[None]] = deque()

    @property
    def asked(self) -> int:
        return len(self._asking)

    async def acquire(self) -> None:
        self._asking.append(granted := asyncio.get_running_loop().create_future())
        self.changed.set()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back()
            elif granted in self._asking:
                self._asking.remove(granted)
            raise

    def grant(self, count: int) -> None:
        """Those that nobody waits for any more go back to Redis."""
        while count and self._asking:
            if not (granted := self._asking.popleft()).cancelled():
                self.held, count = self.held + 1, count - 1
                granted.set_result(None)
        if count:
            self.changed.set()

    def give_back(self) -> None:
        self.held -= 1
        self.changed.set()


class Permit:
    """What one task holds: a permit for the upstream that it calls, if that needs one."""

    __slots__ = ("_all", "_held")

    def __init__(self, by_upstream: Mapping[str, Permits], upstream: str) -> None:
        """A task of such an upstream is claimed with a ticket, which has brought its permit."""
        self._all, self._held = by_upstream, by_upstream.get(upstream)

    async def change_to(self, upstream: str) -> None:
        if (needed := self._all.get(upstream)) is not self._held:
            self.give_back()
            if needed:
                await needed.acquire()
                self._held = needed

    def give_back(self) -> None:
        if self._held:
            self._held.give_back()
            self._held = None
