"""The viewers of one topic that are up to date and share a format. Each event is encoded once for all of them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from tokentee_core.store.records import Entry
from tokentee_gateway.fanout.position import Position
from tokentee_gateway.http.sink import chunk

SUBGROUP_SIZE = 256

Defer = Callable[[Callable[[], int]], None]
"""Queues a function for a later turn of the loop. The function returns how many writes it made."""


class GroupedViewer(Protocol):
    subgroup: Subgroup | None

    def leave_group(self, position: Position | None) -> None:
        """The viewer goes on alone from this position. None says that its stream is complete."""


class Subgroup:
    """As many viewers as can be written to without holding up others.

    The subgroups of a large group take turns, and each gets all that has come by its turn in a single write.
    """

    __slots__ = ("group", "unwritten", "writers")

    def __init__(self, group: ViewerGroup) -> None:
        self.group = group
        self.writers: dict[GroupedViewer, Callable[[bytes], object]] = {}
        self.unwritten: list[bytes] = []

    def write(self, framed: bytes) -> None:
        for write in self.writers.values():
            try:  # noqa: SIM105 - suppress() would double the cost of a write.
                write(framed)
            except RuntimeError:
                pass  # uvloop refuses a socket that has just closed. Its viewer is about to hear of that.

    def flush(self) -> int:
        if self.unwritten:
            unwritten, self.unwritten = self.unwritten, []
            self.write(b"".join(unwritten))
        return len(self.writers)


class ViewerGroup:
    """`ends` says that the stream is complete once its task is. A channel's never is."""

    __slots__ = ("_defer", "_ends", "_timer", "position", "quiet_ticks", "subgroups")

    def __init__(self, position: Position, *, ends: bool, defer: Defer) -> None:
        self.position = position
        self.subgroups: list[Subgroup] = []
        self.quiet_ticks = 0
        self._ends = ends
        self._defer = defer
        self._timer: asyncio.TimerHandle | None = None

    def add(self, viewer: GroupedViewer, write: Callable[[bytes], object]) -> None:
        if not self.subgroups or len(self.subgroups[-1].writers) >= SUBGROUP_SIZE or self.subgroups[-1].unwritten:
            self.subgroups.append(Subgroup(self))
        viewer.subgroup = self.subgroups[-1]
        viewer.subgroup.writers[viewer] = write

    def merge(self, other: ViewerGroup) -> None:
        """Takes over the viewers of a group at the same position."""
        other.flush_format()
        for subgroup in other.subgroups:
            subgroup.flush()
            for viewer, write in subgroup.writers.items():
                self.add(viewer, write)
        other.subgroups = []

    def remove(self, viewer: GroupedViewer, subgroup: Subgroup) -> bytes:
        """Returns what has not been written to it yet."""
        viewer.subgroup = None
        del subgroup.writers[viewer]
        if not subgroup.writers:
            self.subgroups.remove(subgroup)
        return b"".join(subgroup.unwritten)

    def deliver(self, entries: list[Entry]) -> None:
        position = self.position
        if data := position.advance(entries):
            self.send(data)
        if position.format.flush_after and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(position.format.flush_after, self.flush_format)
        if self._ends and not position.unfinished:
            self._defer(partial(self.dissolve, complete=True))  # It runs after every subgroup has had its turn.

    def flush_format(self) -> None:
        self._timer = None
        if data := self.position.format.flush():
            self.send(data)

    def send(self, data: bytes) -> None:
        self.quiet_ticks = 0
        framed = chunk(data)
        if len(self.subgroups) == 1 and not self.subgroups[0].unwritten:
            self.subgroups[0].write(framed)
            return
        for subgroup in self.subgroups:
            if not subgroup.unwritten:
                self._defer(subgroup.flush)
            subgroup.unwritten.append(framed)

    def dissolve(self, *, complete: bool) -> int:
        subgroups, self.subgroups = self.subgroups, []
        for subgroup in subgroups:
            subgroup.flush()
            for viewer in subgroup.writers:
                viewer.subgroup = None
                viewer.leave_group(None if complete else self.position.copy())
            subgroup.writers = {}
        return len(subgroups)
