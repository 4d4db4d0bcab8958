"""Turns what the publishing code gives into the JSON of an event."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tokentee.events import Event, Usage
from tokentee.published import LONGEST_MESSAGE, Ending, Published, UsageSoFar, checked_event, plain

Given = str | Event | Published | Usage | Mapping[str, Any]
"""Text, an event, the usage so far, or an event's JSON as a dict."""


def encode(given: Given) -> tuple[bytes, bool]:
    """Returns whether it is the ending too. Raises ValueError for an event that the gateway would refuse."""
    event = checked_event(plain(UsageSoFar(given) if isinstance(given, Usage) else given))
    return msgspec.json.encode(event), type(event) is Ending


def failure(code: str, message: str) -> bytes:
    readable = message[:LONGEST_MESSAGE].encode(errors="replace").decode()
    return encode({"type": "done", "error": {"code": code, "message": readable}})[0]
