"""Takes an upstream's own stream apart into events, and puts a changed one together again."""

import json
import re
from typing import Any

_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r|\Z)", re.DOTALL)
_DATA_LINE = re.compile(rb"^data: ?(.*?)\r?$\n?", re.MULTILINE)


def split_events(data: bytes, *, are_lines: bool) -> list[bytes]:
    return data.splitlines(keepends=True) if are_lines else _EVENT.findall(data)[:-1]


def data_of(event: bytes) -> bytes:
    """One without a data line is its own data, as a line of JSON is, or the error with which Gemini may end."""
    return b"\n".join(lines) if (lines := _DATA_LINE.findall(event)) else event


def object_in(event: bytes) -> dict[str, Any]:
    """It is empty for an event that holds no JSON object."""
    try:
        value = json.loads(data_of(event))
    except ValueError, RecursionError:
        return {}
    return value if type(value) is dict else {}


def encoded_like(data: bytes, value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + data[len(data.rstrip()) :]


def with_data(event: bytes, data: bytes) -> bytes:
    """Empty data drops the event."""
    if not (data and _DATA_LINE.search(event)):
        return data
    others = _DATA_LINE.sub(b"", event).strip()
    return (others and others + b"\n") + b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"
