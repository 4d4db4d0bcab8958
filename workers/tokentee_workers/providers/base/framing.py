"""Cuts a reply into payloads, and repairs the JSON that servers send although it is not valid."""

import json
from typing import Any

import msgspec

from tokentee.sse import EventTooLarge, LineParser, SseEvent, SseParser

BLANK = b"\xef\xbb\xbf \t\r\n"


class Leftover:
    """What a reply holds besides events: a page, a whole answer, or a bare error at its end."""

    __slots__ = ("_room", "lines")

    def __init__(self, limit: int) -> None:
        self.lines: list[str] = []
        self._room = limit

    def add(self, line: str) -> None:
        if line.startswith("error: {"):  # Older llama.cpp reports an error in a field of that name.
            line = f'{{"error": {line.removeprefix("error:")}}}'
        if self.lines or line.lstrip().startswith(("{", "[", "<")):
            self.lines.append(line)
            self._room -= len(line)
            if self._room < 0:
                raise EventTooLarge("a reply that is not a stream is too long")


class JsonLines:
    __slots__ = ("_leftover", "_lines")

    def __init__(self, limit: int, leftover: Leftover) -> None:
        self._lines = LineParser(limit)
        self._leftover = leftover

    def feed(self, data: bytes) -> list[SseEvent]:
        events = []
        for line in self._lines.feed(data):
            if self._leftover.lines or line in ("{", "["):  # The reply is one indented document.
                self._leftover.add(line)
            elif line:
                events.append(("message", line, ""))
        return events


def splitter(first: bytes, json_lines: bool, limit: int, leftover: Leftover) -> SseParser | JsonLines:
    """Goes by the reply's first byte, because proxies and small servers mislabel streams."""
    if json_lines and first in b'{["-0123456789':
        return JsonLines(limit, leftover)
    return SseParser(limit, leftover.add)


def as_json_array(events: bytes) -> bytes:
    """Joins SSE events that are one line of data each. Any other field or a comment makes it invalid JSON."""
    return b"[%b]" % events[6:].replace(b"\n\ndata: ", b",")


class JsonRepairer:
    """Makes NaN and Infinity null, and joins a surrogate pair that was cut between two payloads.

    Half a pair is dropped at the end of a string, and becomes U+FFFD elsewhere.
    """

    __slots__ = ("_held", "_next")

    def __init__(self) -> None:
        self._held = self._next = ""

    def repair(self, text: str) -> bytes:
        """Raises ValueError if it is no JSON at all."""
        value = self._value(json.loads(text, strict=False))
        self._held, self._next = self._next or self._held, ""
        return msgspec.json.encode(value)

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._value(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if not isinstance(value, str) or value.isascii():
            return value
        if "\udc00" <= value[0] <= "\udfff":
            value = self._held + value
        if "\ud800" <= value[-1] <= "\udbff":
            value, self._next = value[:-1], value[-1]
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
