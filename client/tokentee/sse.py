"""Incremental parsers for lines and for server-sent events (WHATWG HTML, section 9.2.6). No I/O, linear time."""

import sys
from collections.abc import Callable

SseEvent = tuple[str, str, str]
"""Event type, data, and the last event id."""


class EventTooLarge(ValueError):
    pass


class LineParser:
    """Splits UTF-8 at CR, LF and CRLF, and nowhere else: U+2028 and U+0085 are legal inside JSON strings."""

    __slots__ = ("_after_cr", "_at_start", "_limit", "_tail")

    def __init__(self, limit: int = sys.maxsize) -> None:
        self._limit = limit
        self._tail: bytearray | None = None
        self._after_cr = False
        self._at_start = True

    @property
    def is_between_lines(self) -> bool:
        return self._tail is None and not self._after_cr

    def feed(self, data: bytes) -> list[str]:
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if 13 in data:
            self._after_cr = data[-1] == 13
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Line ends are ASCII, so cutting at one never splits a character.
        if self._tail is None and data.endswith(b"\n"):
            lines = data.decode("utf-8", "replace").split("\n")
            lines.pop()
        else:
            lines = self._whole_lines(data)
        if self._at_start and lines:
            self._at_start = False
            lines[0] = lines[0].removeprefix("\ufeff")
        if len(data) > self._limit and max(map(len, lines), default=0) > self._limit:
            raise self._too_long()
        return lines

    def _whole_lines(self, data: bytes) -> list[str]:
        """Joins `data` to the unfinished line before it, and keeps back the one that it ends in."""
        tail, (more, *others) = self._tail or bytearray(), data.split(b"\n")
        tail += more
        if len(tail) > self._limit:
            raise self._too_long()
        if not others:
            self._tail = tail or None
            return []
        self._tail = bytearray(others.pop()) or None
        return [tail.decode("utf-8", "replace"), *[line.decode("utf-8", "replace") for line in others]]

    def _too_long(self) -> EventTooLarge:
        return EventTooLarge(f"a line is longer than {self._limit} bytes")


class SseParser:
    """`on_stray` gets the lines that are neither a field nor a comment, which the standard discards."""

    __slots__ = ("_event", "_first", "_id", "_limit", "_lines", "_more", "_on_stray", "_size")

    def __init__(self, limit: int = sys.maxsize, on_stray: Callable[[str], object] | None = None) -> None:
        self._lines = LineParser(limit)
        self._limit = limit
        self._on_stray = on_stray
        self._first: str | None = None
        self._more: list[str] | None = None
        """All the data lines, in the rare event that has several."""
        self._size = 0
        self._event = ""
        self._id = ""

    def is_between_events(self) -> bool:
        return self._first is None and not self._event and self._lines.is_between_lines

    def feed(self, chunk: bytes) -> list[SseEvent]:
        events = []
        for line in self._lines.feed(chunk):
            if not line:
                if self._first is not None:
                    data = self._first if self._more is None else "\n".join(self._more)
                    events.append((self._event or "message", data, self._id))
                    self._first = self._more = None
                self._event = ""
            elif self._first is None and line.startswith("data: "):
                self._first = line[6:]
            else:
                self._field(line)
        return events

    def _add_data(self, line: str) -> None:
        if self._first is None:
            self._first = line
            return
        if self._more is None:
            self._more, self._size = [self._first], len(self._first)
        self._more.append(line)
        self._size += len(line) + 1
        if self._size > self._limit:
            raise EventTooLarge(f"an event is larger than {self._limit} bytes")

    def _field(self, line: str) -> None:
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "data":
            self._add_data(value)
        elif name == "event":
            self._event = value
        elif name == "id":
            if "\0" not in value:
                self._id = value
        elif name and name != "retry" and self._on_stray:
            self._on_stray(line)
