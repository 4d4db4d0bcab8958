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
        self._tail = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, data: bytes) -> list[str]:
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if 13 in data:
            self._after_cr = data[-1] == 13
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(10)
        tail = self._tail
        if end < 0:
            tail += data
            if len(tail) > self._limit:
                raise EventTooLarge(f"a line is longer than {self._limit} bytes")
            return []
        # Line ends are ASCII, so cutting at one never splits a character.
        text = (tail + data[:end] if tail else data[:end]).decode("utf-8", "replace")
        if tail or end + 1 < len(data):
            tail[:] = data[end + 1 :]
        if self._at_start:
            self._at_start = False
            text = text.removeprefix("\ufeff")
        lines = text.split("\n")
        if len(text) > self._limit and max(map(len, lines)) > self._limit:
            raise EventTooLarge(f"a line is longer than {self._limit} bytes")
        return lines


class SseParser:
    """`on_stray` gets the lines that are neither a field nor a comment, which the standard discards."""

    __slots__ = ("_data", "_event", "_id", "_limit", "_lines", "_on_stray", "_size")

    def __init__(self, limit: int = sys.maxsize, on_stray: Callable[[str], object] | None = None) -> None:
        self._lines = LineParser(limit)
        self._limit = limit
        self._on_stray = on_stray
        self._data: list[str] = []
        self._size = 0
        self._event = ""
        self._id = ""

    def feed(self, chunk: bytes) -> list[SseEvent]:
        events = []
        data = self._data
        for line in self._lines.feed(chunk):
            if not line:
                if data:
                    events.append((self._event or "message", "\n".join(data), self._id))
                    data.clear()
                    self._size = 0
                self._event = ""
            elif not data and line[:6] == "data: ":
                data.append(line[6:])
            else:
                self._field(line)
        return events

    def _field(self, line: str) -> None:
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "data":
            self._data.append(value)
            self._size += len(value) + 1
            if self._size + len(self._data[0]) * (len(self._data) > 1) > self._limit:
                raise EventTooLarge(f"an event is larger than {self._limit} bytes")
        elif name == "event":
            self._event = value
        elif name == "id":
            if "\0" not in value:
                self._id = value
        elif name and name != "retry" and self._on_stray:
            self._on_stray(line)
