"""One topic on one gateway: a task, a channel or a bubble, and those who watch it."""

from collections.abc import Callable

from tokentee_gateway.live.audience import Audience, Defer, Member
from tokentee_gateway.live.reading import Entry, Reading

LONGEST_BACKLOG = 1 << 18


class Backlog:
    """What goes by live while a viewer reads the log, so that it can step from one to the other."""

    __slots__ = ("entries", "size", "whole")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.size = 0
        self.whole = True


class Feed:
    __slots__ = ("_defer", "audiences", "backlogs", "heard", "is_task", "topic", "viewers")

    def __init__(self, topic: str, defer: Defer) -> None:
        self.topic = topic
        self.is_task = topic[0] not in "BC"
        self.viewers = 0
        self.heard: list[Entry] = []
        self.audiences: list[Audience] = []
        self.backlogs: dict[Backlog, None] = {}
        self._defer = defer

    def deliver(self) -> None:
        entries, self.heard = self.heard, []
        if self.backlogs:
            self._hold(entries)
        for audience in self.audiences:
            audience.hear(entries)
        if len(self.audiences) > 1:
            self._regroup()

    def _hold(self, entries: list[Entry]) -> None:
        size = sum(len(entry[3]) + 64 for entry in entries)
        for backlog in list(self.backlogs):
            backlog.entries += entries
            backlog.size += size
            if backlog.size > LONGEST_BACKLOG:
                self._spoil(backlog)

    def _spoil(self, backlog: Backlog) -> None:
        backlog.whole, backlog.entries = False, []
        del self.backlogs[backlog]

    def join(self, member: Member, write: Callable[[bytes], object], reading: Reading) -> None:
        audience = Audience(reading, ends=self.is_task, defer=self._defer)
        audience.add(member, write)
        self.audiences.append(audience)
        self._regroup()

    def _regroup(self) -> None:
        """A viewer may have read further than the notices have come. It merges with the rest once they are level."""
        level: dict[tuple[type, bytes], Audience] = {}
        for audience in self.audiences:
            if audience.cohorts:
                first = level.setdefault((type(audience.reading.format), audience.reading.position), audience)
                if first is not audience:
                    first.absorb(audience)
        self.audiences = list(level.values())

    def distrust(self) -> None:
        """Notices may have been lost, so everyone goes back to the log."""
        self.heard = []
        for backlog in list(self.backlogs):
            self._spoil(backlog)
        audiences, self.audiences = self.audiences, []
        for audience in audiences:
            audience.dismiss(complete=False)
