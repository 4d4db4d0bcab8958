"""Takes the gateway's notices from Redis and passes each entry to the feed that it concerns."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tokentee.errors import ApiError
from tokentee_core.concurrency import Background, TurnLimiter
from tokentee_core.config.settings import Settings
from tokentee_core.entries import DONE, FRAGMENT
from tokentee_core.errors import Unavailable
from tokentee_core.store.catch_up import unwatch
from tokentee_core.store.codec.notices import Notice, entries_in
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import Partition
from tokentee_gateway import metrics
from tokentee_gateway.auth.access import Access
from tokentee_gateway.capacity import Capacity
from tokentee_gateway.fanout.feed import Feed
from tokentee_gateway.fanout.group import SUBGROUP_SIZE
from tokentee_gateway.fanout.reply_feed import Reader, ReplyFeed
from tokentee_gateway.fanout.viewer_counts import ViewerCounts

log = logging.getLogger(__name__)

HEARTBEAT_TICKS = 15
FEEDS_PER_TURN = 512
CATCH_UPS_AT_ONCE = 64
WAKE_UPS_PER_TURN = 12
_FRAGMENT_OR_DONE = frozenset((FRAGMENT, DONE))


class OpenStream(NamedTuple):
    is_viewer: bool = True
    can_resume: bool = True


class Hub:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings, self)
        self.stop = asyncio.Event()
        """It is set once the process has been told to stop."""
        self.closing = self._refuses_resumable = False
        self.open_streams: dict[Callable[[], None], OpenStream] = {}
        """By the function that ends each."""
        self.capacity = Capacity(settings)
        self.viewer_counts = ViewerCounts(settings)
        self.catch_ups = asyncio.Semaphore(CATCH_UPS_AT_ONCE)
        self.wake_ups = TurnLimiter(WAKE_UPS_PER_TURN)
        self._feeds: dict[bytes, Feed | ReplyFeed] = {}
        self._due_feeds: deque[Feed | ReplyFeed] = deque()
        self._deferred: deque[Callable[[], int]] = deque()
        self._scheduled = False
        self._background, self._loops = Background(), Background(self.store.died)

    async def __aenter__(self) -> Hub:
        self._loop = asyncio.get_running_loop()
        await self.store.__aenter__()
        self._loops.start(self._send_heartbeats())
        metrics.VIEWERS.set_function(lambda: sum(stream.is_viewer for stream in self.open_streams.values()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._loops.close()
        await self._background.close()
        await self.store.__aexit__()

    def require_room(self, access: Access, *, can_resume: bool) -> None:
        """Raises unless this caller may open one more stream."""
        if self.closing or (can_resume and self._refuses_resumable):
            raise ApiError(503, "shutting_down", "This gateway is shutting down. Connect again.", 1)
        self.viewer_counts.require_room(access)
        self.capacity.require_room_for_stream(len(self.open_streams))

    @contextmanager
    def streaming(
        self, access: Access, end: Callable[[], None], *, is_viewer: bool = True, can_resume: bool = True
    ) -> Iterator[None]:
        """Counts an open stream. `end` is called if the gateway shuts down or the caller's token expires."""
        self.require_room(access, can_resume=can_resume)
        self.viewer_counts.change(access, +1)
        self.open_streams[end] = OpenStream(is_viewer, can_resume)
        expiry = self._loop.call_later(access.expires - time.time(), end) if access.expires else None
        try:
            yield
        finally:
            if expiry:
                expiry.cancel()
            del self.open_streams[end]
            self.viewer_counts.change(access, -1)

    def enter(self, topic: str) -> Feed:
        feed = self._feeds.get(topic.encode()) or self._feeds.setdefault(topic.encode(), Feed(topic, self._defer))
        assert isinstance(feed, Feed)
        feed.viewers += 1
        return feed

    @contextmanager
    def reading(self, topic: str, reader: Reader) -> Iterator[ReplyFeed]:
        feed = self._feeds.setdefault(topic.encode(), ReplyFeed(topic))
        assert isinstance(feed, ReplyFeed)
        feed.viewers += 1
        feed.readers.append(reader)
        try:
            yield feed
        finally:
            feed.readers.remove(reader)
            self.leave(feed, complete=reader.is_complete)

    def leave(self, feed: Feed | ReplyFeed, *, complete: bool) -> None:
        feed.viewers -= 1
        if not feed.viewers:
            del self._feeds[feed.topic.encode()]
            if not complete:  # Redis forgets a task's watchers at `done`.
                self._background.start(self._unwatch(feed.topic))

    async def _unwatch(self, topic: str) -> None:
        while topic.encode() not in self._feeds:
            with suppress(Unavailable):
                await unwatch(self.store, topic)
                # If that call was retried, it may have undone the watch of a viewer that came in between.
                if feed := self._feeds.get(topic.encode()):
                    feed.resync()
                return
            await asyncio.sleep(1)

    async def end_streams(self, over: float, *, only_resumable: bool = False) -> None:
        """Ends a few at a time, so that their clients do not all reconnect in the same instant."""
        self.closing, self._refuses_resumable, steps = not only_resumable, True, 20
        streams = [end for end, stream in self.open_streams.items() if stream.can_resume or self.closing]
        for step in range(min(steps, len(streams))):
            for end in streams[step::steps]:
                end()
            await asyncio.sleep(over / steps)

    def on_join(self, partition: Partition) -> None:
        pass

    def resync(self, partition: Partition) -> None:
        for feed in self._feeds.values():
            if self.store.partition_of(feed.topic) is partition:
                feed.resync()

    def on_notice(self, partition: Partition, notice: Notice) -> None:
        feeds, due = self._feeds, self._due_feeds
        for topic, entry in entries_in(notice):
            if feed := feeds.get(topic or entry[0]):
                if entry[2] in _FRAGMENT_OR_DONE:
                    if entry[2] == FRAGMENT:
                        feed.resync()
                        continue
                    if type(feed) is Feed and partition.replication.is_needed:
                        feed.holds += 1
                        self._background.start(self._release_once_replicated(partition, feed))
                if not feed.undelivered:
                    due.append(feed)
                feed.undelivered.append(entry)
        metrics.observe_delay(time.time() - int(entry[1]) / 1e6)
        self._schedule()

    async def _release_once_replicated(self, partition: Partition, feed: Feed) -> None:
        """A viewer leaves at `done`, so it would never learn that a failover has taken that back."""
        is_replicated = await partition.replication.confirm()
        feed.release()
        if not is_replicated:
            feed.resync()
        self._due_feeds.append(feed)
        self._schedule()

    def _defer(self, work: Callable[[], int]) -> None:
        self._deferred.append(work)
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._deliver_some)

    def _deliver_some(self) -> None:
        """Does a bounded amount, so that new notices are read, and merged, in between."""
        feeds, deferred = self._due_feeds, self._deferred
        try:
            for _ in range(min(len(feeds), FEEDS_PER_TURN)):
                if (feed := feeds.popleft()).undelivered:
                    try:
                        feed.deliver()
                    except Exception:
                        log.exception("cannot deliver an event", extra={"fields": {"topic": feed.topic}})
                        feed.resync()  # Each viewer then meets the fault alone, or gets past it.
            writes = 0
            while deferred and writes < SUBGROUP_SIZE:
                writes += deferred.popleft()()
        finally:
            self._scheduled = False
            if feeds or deferred:
                self._schedule()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self.settings.heartbeat / HEARTBEAT_TICKS)
            for count, feed in enumerate(list(self._feeds.values()), 1):
                for group in feed.groups:
                    group.quiet_ticks += 1
                    if group.quiet_ticks >= HEARTBEAT_TICKS:
                        group.send(group.position.format.heartbeat)
                if not count % FEEDS_PER_TURN:
                    await asyncio.sleep(0)
