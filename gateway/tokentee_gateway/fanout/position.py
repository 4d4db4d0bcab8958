"""A position in a stream, with what it takes to encode the events that follow."""

import msgspec

from tokentee.events import Done, Error
from tokentee_core.entries import DONE, is_piece, pack
from tokentee_core.store.codec.notices import NEW_TASK
from tokentee_core.store.records import Entry
from tokentee_gateway.fanout.format import OutputFormat, Tag

_LOST = Done("failed", error=Error("state_lost", "This task is no longer stored: Redis lost it, or it was deleted."))


class Position:
    __slots__ = ("format", "last_id", "unfinished")

    def __init__(self, format: OutputFormat) -> None:
        self.format = format
        self.last_id = b""
        self.unfinished: dict[bytes, Tag] = {}
        """The tasks whose `done` has not been encoded yet."""

    def copy(self) -> Position:
        copy = Position(self.format.copy())
        copy.last_id, copy.unfinished = self.last_id, dict(self.unfinished)
        return copy

    def advance(self, entries: list[Entry]) -> bytes:
        """Encodes the live entries that lie past this position."""
        if entries[0][1] <= self.last_id:
            entries = [entry for entry in entries if entry[1] > self.last_id]
        if len(entries) > 1:
            entries = _merged(entries)
        out = []
        for task_id, self.last_id, head, body in entries:
            if head == NEW_TASK:
                self.unfinished[task_id] = Tag(task_id.decode(), msgspec.json.decode(body))
            elif tag := self.unfinished.pop(task_id, None) if head == DONE else self.unfinished.get(task_id):
                out.append(self.format.encode(tag, self.last_id, head, body))
        return b"".join(out)

    def end_lost_task(self, task_id: bytes, event_id: bytes) -> bytes:
        return self.format.encode(self.unfinished.pop(task_id), event_id, *pack(_LOST))


def _merged(entries: list[Entry]) -> list[Entry]:
    merged, pieces = [], []
    for index, (task_id, event_id, head, body) in enumerate(entries, 1):
        pieces.append(body)
        if index == len(entries) or entries[index][0] != task_id or entries[index][2] != head or not is_piece(head):
            merged.append((task_id, event_id, head, b"".join(pieces)))
            pieces = []
    return merged
