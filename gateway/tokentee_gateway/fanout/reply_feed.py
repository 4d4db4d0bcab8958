"""The readers of one task's reply on one gateway, or the publisher that waits there for the task's end."""

from typing import Protocol

from tokentee_core.store.records import Entry


class Reader(Protocol):
    is_complete: bool
    """If so, Redis has no watch of it to undo when it leaves."""

    def deliver(self, entries: list[Entry]) -> None: ...

    def resync(self) -> None: ...


class ReplyFeed:
    """To the hub it is a feed without groups, since a reply nearly always has one reader and needs no encoding."""

    __slots__ = ("readers", "topic", "undelivered", "viewers")
    groups = ()

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.viewers = 0
        self.undelivered: list[Entry] = []
        self.readers: list[Reader] = []

    def deliver(self) -> None:
        entries, self.undelivered = self.undelivered, []
        for reader in self.readers:
            reader.deliver(entries)

    def resync(self) -> None:
        self.undelivered = []
        for reader in self.readers:
            reader.resync()
