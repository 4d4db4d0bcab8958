"""Takes the gateway's notices from Redis and passes each to the feed that it concerns."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from tokentee.background import Background, Turnstile
from tokentee.errors import ApiError, Unavailable
from tokentee.settings import Settings
from tokentee.store.partitions import Partition, Store
from tokentee.store.reading import unwatch
from tokentee_gateway import metrics
from tokentee_gateway.access import Access
from tokentee_gateway.live.audience import COHORT
from tokentee_gateway.live.feed import Feed
from tokentee_gateway.offers import Offers

HEARTBEAT_TICKS = 15
FEEDS_PER_TURN = 512
CATCH_UPS_AT_ONCE = 64
WAKINGS_PER_TURN = 32


class Hub:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings, self)
        self.offers = Offers(self.store)
        self.closing = False
        self.enders: dict[Callable[[], None], None] = {}
        """Each ends one viewer's stream."""
        self.viewers: Counter[str] = Counter()
        """By tenant and by token."""
        self.catch_ups = asyncio.Semaphore(CATCH_UPS_AT_ONCE)
        self.wakings = Turnstile(WAKINGS_PER_TURN)
        self._feeds: dict[bytes, Feed] = {}
        self._due_feeds: deque[Feed] = deque()
        self._deferred: deque[Callable[[], int]] = deque()
        self._scheduled = False
        self._background = Background()

    async def __aenter__(self) -> "Hub":
        self._loop = asyncio.get_running_loop()
        await self.store.__aenter__()
        self._background.start(self._heartbeats())
        metrics.VIEWERS.set_function(lambda: len(self.enders))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background.close()
        await self.store.__aexit__()

    def room_for(self, access: Access) -> list[str]:
        """Refuses one viewer too many. Returns what to count it under in `viewers`."""
        if self.closing:
            raise ApiError(503, "shutting_down", "This gateway is shutting down. Connect again.", 1)
        limits = {access.tenant: (self.settings.max_viewers_per_tenant, "tenant")}
        if access.token:
            limits[access.token] = (self.settings.max_viewers_per_token, "token")
        for account, (limit, name) in limits.items():
            if self.viewers[account] >= limit:
                message = f"This {name} has too many open streams (max_viewers_per_{name})."
                raise ApiError(429, "too_many_viewers", message, 5)
        return list(limits)

    def enter(self, topic: str) -> Feed:
        feed = self._feeds.get(key := topic.encode())
        if feed is None:
            feed = self._feeds[key] = Feed(topic, self._defer)
        feed.viewers += 1
        return feed

    def leave(self, feed: Feed, *, complete: bool) -> None:
        feed.viewers -= 1
        if not feed.viewers:
            del self._feeds[feed.topic.encode()]
            if not complete:  # Redis forgets a task's watchers at `done`.
                self._background.start(self._unwatch(feed.topic))

    async def _unwatch(self, topic: str) -> None:
        while topic.encode() not in self._feeds:
            with suppress(Unavailable):
                await unwatch(self.store, topic)
                # A call that was retried may have overtaken a new viewer's.
                if feed := self._feeds.get(topic.encode()):
                    feed.distrust()
                return
            await asyncio.sleep(1)

    async def end_streams(self, over: float) -> None:
        """A few at a time, so that their clients do not all reconnect in the same instant."""
        self.closing = True
        enders, steps = list(self.enders), 20
        for step in range(min(steps, len(enders))):
            for end in enders[step::steps]:
                end()
            await asyncio.sleep(over / steps)

    def profile(self) -> bytes:
        return b""

    def joined(self, partition: Partition) -> None:
        pass

    def missed(self, partition: Partition) -> None:
        for feed in self._feeds.values():
            if self.store.partition_of(feed.topic) is partition:
                feed.distrust()

    def notified(self, partition: Partition, words: list[bytes]) -> None:
        feeds, due, word = self._feeds, self._due_feeds, iter(words)
        for topic, entry in zip(word, zip(word, word, word, word, strict=False), strict=False):
            if feed := feeds.get(topic or entry[0]):
                if not feed.heard:
                    due.append(feed)
                feed.heard.append(entry)
        metrics.observe_delay(time.time() - int(words[2]) / 1e6)
        self._schedule()

    def _defer(self, job: Callable[[], int]) -> None:
        self._deferred.append(job)
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        """Does a bounded amount, so that new notices are read, and merged, in between."""
        feeds, deferred = self._due_feeds, self._deferred
        try:
            for _ in range(min(len(feeds), FEEDS_PER_TURN)):
                if (feed := feeds.popleft()).heard:
                    feed.deliver()
            writes = 0
            while deferred and writes < COHORT:
                writes += deferred.popleft()()
        finally:
            self._scheduled = False
            if feeds or deferred:
                self._schedule()

    async def _heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self.settings.heartbeat / HEARTBEAT_TICKS)
            for count, feed in enumerate(list(self._feeds.values()), 1):
                for audience in feed.audiences:
                    audience.quiet_ticks += 1
                    if audience.quiet_ticks >= HEARTBEAT_TICKS:
                        audience.send(audience.reading.format.heartbeat)
                if not count % FEEDS_PER_TURN:
                    await asyncio.sleep(0)
