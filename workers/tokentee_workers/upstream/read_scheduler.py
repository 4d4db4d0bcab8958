"""Decides when each upstream's socket is read.

A read costs a system call here, an append in Redis and a write in the gateway, whether it holds one token or five. So
when many answers are busy, a socket is read up to a set delay after its first unread byte, with all that has come
since. The delay follows the number of busy answers, and is the same however a stream's tokens are spaced. With few
answers, and on systems without epoll, a socket is read at once.
"""

import asyncio
import select
import sys
from collections import deque
from typing import Protocol

from tokentee_workers.upstream.endings import Endings

TICK = 0.005
DELAYED_FROM = 100
"""Fewer busy answers than this are read at once."""
SHORTEST_DELAY, LONGEST_DELAY = 0.005, 0.075
DELAY_PER_BUSY_ANSWER = 120e-6
"""Each further answer adds this, which keeps the number of reads in a second about level."""
BUSY_WITHIN = 0.15
"""An answer is busy if it is read twice in this time. The busy ones are counted anew this often."""
LARGE_READ = 1 << 14
"""A socket that brings this much at once gains nothing from waiting."""
BYTES_PER_TURN = 1 << 18
FEW_TOKENS = 1 << 12
"""A socket with fewer bytes is read even once a turn has had its bytes, so that tokens never wait behind bulk."""


class Reader(Protocol):
    fd: int
    read_at: float
    weight: int
    """It counts as so many answers."""

    def has_waiting(self, size: int) -> bool: ...

    def read(self, now: float) -> int: ...


class ReadScheduler:
    """A worker has one for all its answers. Each reader is in one of three places, by its file descriptor."""

    def __init__(self) -> None:
        self.endings = Endings()
        self._loop = asyncio.get_running_loop()
        self._immediate: dict[int, Reader] = {}
        """The event loop watches these."""
        self._delayed: dict[int, Reader] = {}
        """Our own epoll watches these, and reports each only once until it has been read."""
        self._backlog: dict[int, Reader] = {}
        """These are read in a coming turn of the loop, without being watched."""
        self._epoll = select.epoll() if sys.platform == "linux" else None
        self._reports: deque[tuple[float, list[tuple[int, int]]]] = deque()
        """What epoll reported in each recent tick, and when."""
        self._delay = 0.0
        self._busy: set[int] = set()
        self._busy_weight = 0
        self._recount_at = self._ticked_at = 0.0
        self._delivered_by = 0.0
        """Until about then, the tokens of the last tick are on their way through Redis and a gateway."""
        self._room = BYTES_PER_TURN
        self._backlog_is_scheduled = False
        if self._epoll:
            self._loop.add_reader(self._epoll.fileno(), self._start_ticking)

    def read_soon(self, reader: Reader) -> None:
        """Adds a reader. Its first read does not wait for the socket, since bytes may have come with the head."""
        self.remove(reader)
        self._backlog[reader.fd] = reader
        self._schedule_backlog()

    def read_again(self, reader: Reader) -> None:
        """Like `read_soon`, unless the reader has been removed."""
        if reader.fd in self._immediate or reader.fd in self._delayed or reader.fd in self._backlog:
            self.read_soon(reader)

    def remove(self, reader: Reader) -> None:
        if self._immediate.pop(reader.fd, None):
            self._loop.remove_reader(reader.fd)
        elif self._delayed.pop(reader.fd, None) and self._epoll:
            self._epoll.unregister(reader.fd)
        else:
            self._backlog.pop(reader.fd, None)

    def _watch_immediately(self, reader: Reader) -> None:
        self.remove(reader)
        self._immediate[reader.fd] = reader
        self._loop.add_reader(reader.fd, self._on_readable, reader)

    def _on_readable(self, reader: Reader) -> None:
        if self._room <= 0 and reader.has_waiting(FEW_TOKENS):
            return self.read_soon(reader)
        now = self._loop.time()
        size = self._read(reader, now)
        self._update_delay(now)
        if self._delay and self._epoll and size < LARGE_READ and reader.fd in self._immediate:
            self.remove(reader)
            self._delayed[reader.fd] = reader
            self._epoll.register(reader.fd, select.EPOLLIN | select.EPOLLONESHOT)
        return None

    def _read(self, reader: Reader, now: float) -> int:
        if now - reader.read_at < BUSY_WITHIN and reader.fd not in self._busy:
            self._busy.add(reader.fd)
            self._busy_weight += reader.weight
        reader.read_at = now
        size = reader.read(now)
        self._room -= size
        return size

    def _update_delay(self, now: float) -> None:
        """The delay rises at once, and falls only at a recount."""
        delay = SHORTEST_DELAY + (self._busy_weight - DELAYED_FROM) * DELAY_PER_BUSY_ANSWER
        if now >= self._recount_at:
            if now >= self._recount_at + BUSY_WITHIN:  # Nothing has been read for a while, so the count is old.
                delay = 0
            self._delay, self._busy_weight, self._recount_at = 0, 0, now + BUSY_WITHIN
            self._busy.clear()
        if delay >= SHORTEST_DELAY and delay > self._delay:
            self._delay = min(delay, LONGEST_DELAY)

    def _start_ticking(self) -> None:
        assert self._epoll
        self._loop.remove_reader(self._epoll.fileno())
        self.endings.by_tick = True
        self._tick()

    def _tick(self) -> None:
        assert self._epoll
        now, reports = self._loop.time(), self._reports
        if ready := self._epoll.poll(0):
            reports.append((now, ready))
        self._room = BYTES_PER_TURN
        self._update_delay(now)
        if due := self._take_due(now):
            self._read_delayed(due, now)
            self._delivered_by = self._loop.time() + self._delay
        self.endings.release(now, tokens_wait=bool(reports) or now < self._delivered_by)
        if reports or self.endings.waiting:
            # It counts from the end of this tick, so that an append does not wait for a tick in each turn of the loop.
            self._loop.call_later(TICK, self._tick)
        else:
            self.endings.by_tick = False
            self._loop.add_reader(self._epoll.fileno(), self._start_ticking)

    def _take_due(self, now: float) -> list[tuple[int, int]]:
        reports, due = self._reports, list[tuple[int, int]]()
        # Answers that start together would be read in waves for ever, so each tick takes its share even before time.
        period, self._ticked_at = min(now - self._ticked_at, 2 * TICK), now
        share = int(sum(len(ready) for _, ready in reports) * period / (self._delay or TICK))
        while reports and reports[0][0] + self._delay <= now:
            due += reports.popleft()[1]
        while reports and len(due) < share:
            oldest, count = reports[0][1], share - len(due)
            due += oldest[:count]
            del oldest[:count]
            if not oldest:
                reports.popleft()
        return due

    def _read_delayed(self, ready: list[tuple[int, int]], now: float) -> None:
        assert self._epoll
        delayed, watch_again, once = self._delayed, self._epoll.modify, select.EPOLLIN | select.EPOLLONESHOT
        for fd, _ in ready:
            if (reader := delayed.get(fd)) is None:
                continue
            if self._room <= 0 and reader.has_waiting(FEW_TOKENS):
                self.read_soon(reader)
                continue
            size = self._read(reader, now)
            if fd not in delayed:
                continue
            if self._delay and size < LARGE_READ:
                watch_again(fd, once)
            else:
                self._watch_immediately(reader)

    def _schedule_backlog(self) -> None:
        if self._backlog and not self._backlog_is_scheduled:
            self._backlog_is_scheduled = True
            self._loop.call_soon(self._read_backlog)

    def _read_backlog(self) -> None:
        """The backlog has a turn's bytes of its own, so that tokens that come later need not wait behind it."""
        self._backlog_is_scheduled, self._room = False, BYTES_PER_TURN
        now = self._loop.time()
        while self._backlog and self._room > 0:
            reader = next(iter(self._backlog.values()))
            self._watch_immediately(reader)
            self._room -= reader.read(now)
        self._room = BYTES_PER_TURN
        self._schedule_backlog()
