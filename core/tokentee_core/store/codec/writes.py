"""Cuts events to the size of a write. Workers and the gateways of publishers both do."""

from collections.abc import Iterator
from typing import Any, cast

from msgspec.structs import replace

from tokentee.events import Delta, Event, Reasoning, ToolCallPiece, Usage
from tokentee_core.entries import FRAGMENT, to_json
from tokentee_core.store.records import UsageReport

Write = tuple[bytes, bytes, bool]
"""A head, a body, and whether it joins the transcript record before it. lua/lib/entries.lua lists the heads."""

LONGEST_RECORD = 1 << 16
"""Pieces stop joining in the transcript at this size, so that a replayed event stays small."""
LONGEST_WRITE = 1 << 13
"""Pending pieces stop merging at this size, so that a resume point is never far."""
LARGEST_WHOLE = 1 << 18
"""A larger event goes in fragments."""
DONE_AS_WRITES = 16
"""Ending a task takes Redis about as long as this many writes."""
FRAGMENT_SIZE = 1 << 15
"""Other answers' tokens wait for one, however slow the line to Redis is."""


def provider_data_write(data: dict[str, Any] | None) -> Write:
    return b"p", to_json(data), False


def report_write(usage: Usage | None, model: str | None) -> Write:
    return b"u", to_json(UsageReport(usage, model)), False


def size_of(write: Write) -> int:
    return len(write[0]) + len(write[1])


def cut_up(event: Delta | Reasoning | ToolCallPiece) -> Iterator[Event]:
    field = "arguments" if isinstance(event, ToolCallPiece) else "text"
    text, step = getattr(event, field), LONGEST_RECORD // 8  # A character takes up to six bytes as JSON.
    return (replace(event, **{field: text[start : start + step]}) for start in range(0, len(text), step))


def fragments(head: bytes, body: bytes) -> list[Write]:
    """An event that is not a piece is one write if it is small."""
    if len(body) <= LARGEST_WHOLE:
        return [(head, body, False)]
    starts = range(0, len(body), FRAGMENT_SIZE)
    view = cast(bytes, memoryview(body))  # The Redis client takes a view as it takes bytes, which saves a copy.
    return [(head if at == starts[-1] else FRAGMENT, view[at : at + FRAGMENT_SIZE], at > 0) for at in starts]
