"""A place in a stream, with what it takes to encode the events that follow."""

import msgspec

from tokentee.entries import DONE, is_piece, pack
from tokentee.events import Done, Error
from tokentee_gateway.formats.base import Format, Tag

Entry = tuple[bytes, bytes, bytes, bytes]
"""TaskId, id, head and body. Ids have equally many digits, so they compare as bytes."""

NAME = b"n"
"""The head of a notice that gives a new task's msgId."""
_LOST = Done("failed", error=Error("state_lost", "This task is no longer stored: Redis lost it, or it was deleted."))


class Reading:
    __slots__ = ("format", "open", "position")

    def __init__(self, format: Format) -> None:
        self.format = format
        self.position = b""
        self.open: dict[bytes, Tag] = {}
        """The tasks that still owe a `done`."""

    def fork(self) -> "Reading":
        twin = Reading(self.format.fork())
        twin.position, twin.open = self.position, dict(self.open)
        return twin

    def advance(self, entries: list[Entry]) -> bytes:
        """Encodes the live entries that lie past this place."""
        if entries[0][1] <= self.position:
            entries = [entry for entry in entries if entry[1] > self.position]
        if len(entries) > 1:
            entries = _merged(entries)
        out = []
        for task_id, self.position, head, body in entries:
            if head == NAME:
                self.open[task_id] = Tag(task_id.decode(), msgspec.json.decode(body))
            elif tag := self.open.pop(task_id, None) if head == DONE else self.open.get(task_id):
                out.append(self.format.encode(tag, self.position, head, body))
        return b"".join(out)

    def lose(self, task_id: bytes, event_id: bytes) -> bytes:
        return self.format.encode(self.open.pop(task_id), event_id, *pack(_LOST))


def _merged(entries: list[Entry]) -> list[Entry]:
    merged, pieces = [], []
    for index, (task_id, event_id, head, body) in enumerate(entries, 1):
        pieces.append(body)
        if index == len(entries) or entries[index][0] != task_id or entries[index][2] != head or not is_piece(head):
            merged.append((task_id, event_id, head, b"".join(pieces)))
            pieces = []
    return merged
