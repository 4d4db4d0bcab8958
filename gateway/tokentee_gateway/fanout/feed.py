"""One topic on one gateway: a task, a channel or a bubble, and those who watch it."""

from collections.abc import Callable

from tokentee_core.entries import DONE
from tokentee_core.store.records import Entry
from tokentee_core.store.topics import is_task
from tokentee_gateway.fanout.group import Defer, GroupedViewer, ViewerGroup
from tokentee_gateway.fanout.position import Position

LONGEST_BACKLOG = 1 << 18


class Backlog:
    """The entries that come live while a viewer is catching up, so that it misses none when it joins a group."""

    __slots__ = ("entries", "has_gap", "size")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.size = 0
        self.has_gap = False
        """If so, the viewer has to catch up again."""


class Feed:
    __slots__ = ("_defer", "_held", "backlogs", "groups", "holds", "is_task", "topic", "undelivered", "viewers")

    def __init__(self, topic: str, defer: Defer) -> None:
        self.topic = topic
        self.is_task = is_task(topic)
        self.viewers = 0
        self.undelivered: list[Entry] = []
        self.holds = 0
        """How many `done` events are waiting for Redis's replicas."""
        self._held: list[Entry] = []
        self.groups: list[ViewerGroup] = []
        self.backlogs: dict[Backlog, None] = {}
        self._defer = defer

    def deliver(self) -> None:
        entries, self.undelivered = self.undelivered, []
        if self.holds and not (entries := self._hold_last_endings(self._held + entries)):
            return
        if self.backlogs:
            self._add_to_backlogs(entries)
        for group in self.groups:
            group.deliver(entries)
        if len(self.groups) > 1:
            self._merge_groups()

    def _hold_last_endings(self, entries: list[Entry]) -> list[Entry]:
        """Returns the rest. Ids must rise, so a `done` is let go when another task's token comes behind it."""
        cut = len(entries)
        while cut > max(0, len(entries) - self.holds) and entries[cut - 1][2] == DONE:
            cut -= 1
        self._held = entries[cut:]
        return entries[:cut]

    def release(self) -> None:
        """The replicas have the oldest `done` that was waiting."""
        self.holds -= 1
        self.undelivered[:0], self._held = self._held, []

    def _add_to_backlogs(self, entries: list[Entry]) -> None:
        size = sum(len(entry[3]) + 64 for entry in entries)
        for backlog in list(self.backlogs):
            backlog.entries += entries
            backlog.size += size
            if backlog.size > LONGEST_BACKLOG:
                self._give_up(backlog)

    def _give_up(self, backlog: Backlog) -> None:
        backlog.has_gap, backlog.entries = True, []
        del self.backlogs[backlog]

    def join(self, viewer: GroupedViewer, write: Callable[[bytes], object], position: Position) -> None:
        group = ViewerGroup(position, ends=self.is_task, defer=self._defer)
        group.add(viewer, write)
        self.groups.append(group)
        self._merge_groups()

    def _merge_groups(self) -> None:
        """A viewer may have read further than the notices have come. It joins the others once they are level."""
        by_position: dict[tuple[type, bool, bytes], ViewerGroup] = {}
        for group in self.groups:
            if group.subgroups:
                format = group.position.format
                first = by_position.setdefault((type(format), format.has_failed, group.position.last_id), group)
                if first is not group:
                    first.merge(group)
        self.groups = list(by_position.values())

    def resync(self) -> None:
        """Notices may have been lost, so every viewer catches up from Redis."""
        self.undelivered, self._held = [], []
        for backlog in list(self.backlogs):
            self._give_up(backlog)
        groups, self.groups = self.groups, []
        for group in groups:
            group.dissolve(complete=False)
