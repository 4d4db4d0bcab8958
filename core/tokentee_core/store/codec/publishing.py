"""The scripts with which a gateway stores a publisher's batches, and the writes that a batch becomes."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Delta, Error, Reasoning, Snapshot, ToolCallPiece
from tokentee.published import Ending, Published, UsageSoFar
from tokentee_core.config.settings import Settings
from tokentee_core.entries import pack, to_json
from tokentee_core.store.codec.script import Argument, ScriptCall
from tokentee_core.store.codec.writes import (
    DONE_AS_WRITES,
    LARGEST_WHOLE,
    LONGEST_RECORD,
    LONGEST_WRITE,
    Write,
    cut_up,
    fragments,
    provider_data_write,
    report_write,
    size_of,
)

WRITES_AT_ONCE = 300
"""In one script. A part itself counts as one, and an ending as DONE_AS_WRITES."""
_ENDING = b"Z"
_pack_numbers = struct.Struct("<7d").pack


class Outcome(Enum):
    OK = b"ok"
    """The part is stored, was stored before, or came after the task's end."""
    MISSING = b"missing"
    NOT_PUBLISHED = b"not_published"
    TAKEN = b"taken"
    GAP = b"gap"
    CHANGED = b"changed"
    """Some of this batch is stored, and was not like this."""
    LOST = b"lost"
    """Redis no longer has the parts before this one."""
    NOT_STARTED = b"not_started"
    """The task waits for its turn in its channel."""
    SKIPS_CALL = b"skips_call"


class PublishedState(Struct):
    outcome: Outcome
    status: str
    batch: int
    error: Error | None


class BatchPart(Struct):
    """As much of a batch as one script takes."""

    arguments: list[Argument]
    weight: int
    """In writes."""
    size: int
    ends_task: bool = False


def parts_of_batch(task_id: str, publisher: str, number: int, events: Sequence[Published]) -> list[BatchPart]:
    """The same events always give the same parts, so any gateway can go on with a batch that another has begun."""
    if len(events) == 1 and type(only := events[0]) is Delta and len(only.text) < LONGEST_WRITE:
        head, body = pack(only)  # Nearly every batch is like this, and needs none of the steps below.
        numbers = _pack_numbers(1, number, 0, 0, 0, 0, 0)
        return [BatchPart([task_id, publisher, numbers, head, body, b""], 2, len(head) + len(body))]
    groups: list[list[Write]] = [[]]
    sizes, checksum = [0], 0
    for write in _merged(write for event in events for write in _writes_of(event)):
        if len(groups[-1]) == WRITES_AT_ONCE or sizes[-1] >= LARGEST_WHOLE:
            groups.append([])
            sizes.append(0)
        groups[-1].append(write)
        sizes[-1] += size_of(write)
    if len(groups) > 1:
        checksum = zlib.crc32(b"".join([b"%d" % size for size in sizes] + [body[:64] for _, body, _ in groups[0]]))
    calls, parts = _calls_before_and_after(events), []
    for index, writes in enumerate(groups):
        following = (index + 1) % len(groups)
        numbers = _pack_numbers(len(writes), number, index, following, checksum, *calls)
        arguments: list[Argument] = [task_id, publisher, numbers]
        for head, body, joins in writes:
            arguments += (head, body, b"1" if joins else b"")
        ends = bool(writes) and writes[-1][0] == _ENDING
        parts.append(BatchPart(arguments, 1 + len(writes) + ends * DONE_AS_WRITES, sizes[index], ends))
    return parts


def _writes_of(event: Published) -> list[Write]:
    if isinstance(event, UsageSoFar):
        return [report_write(event.usage, event.model)]
    if isinstance(event, Ending):
        return _ending_writes(event)
    head, body = pack(event)
    if len(body) > LONGEST_RECORD and isinstance(event, Delta | Reasoning | ToolCallPiece):
        return [(*pack(piece), False) for piece in cut_up(event)]
    return fragments(head, body)


def _ending_writes(ending: Ending) -> list[Write]:
    """The script writes `done`, since Redis has the latest usage. It gets each of the other fields as JSON."""
    reason = ending.finish_reason or ("stop" if ending.status == "completed" else None)
    fields = {"finishReason": reason, "error": ending.error, "model": ending.model}
    fields["cancelReason"] = "request" if ending.status == "cancelled" else None
    given = {name: to_json(value).decode() for name, value in fields.items() if value}
    return [
        *([report_write(ending.usage, ending.model)] if ending.usage else ()),
        *([provider_data_write(ending.provider_data)] if ending.provider_data else ()),
        (_ENDING, to_json(given | {"status": ending.status}), False),
    ]


def _merged(writes: Iterable[Write]) -> Iterator[Write]:
    held = None
    for write in writes:
        if held and write[0] == held[0] and len(held[1]) < LONGEST_WRITE and write[0][:1] in b"drt":
            held = held[0], held[1] + write[1], False
            continue
        if held:
            yield held
        held = write
    if held:
        yield held


def _calls_before_and_after(events: Iterable[Published]) -> tuple[int, int]:
    """How many tool calls the task must have for no index to be skipped, and how many it then has at least."""
    before = after = 0
    for event in events:
        if type(event) is ToolCallPiece:
            before, after = event.index if event.index > after else before, max(after, event.index + 1)
        elif type(event) is Snapshot:
            after = max(after, len(event.tool_calls))
    return before, after


def publish(
    tenant: str, channel: str, parts: Iterable[BatchPart], settings: Settings, tenant_bytes: int
) -> ScriptCall[list[PublishedState]]:
    arguments: list[Argument] = [tenant, channel, settings.max_answer_bytes, tenant_bytes]
    arguments.append(settings.max_stored_bytes_per_token)
    for part in parts:
        arguments += part.arguments
    return ScriptCall("publish", arguments, lambda rows: list(map(_state, rows)))


def listen(tenant: str, channel: str, task_id: str, gateway: str) -> ScriptCall[PublishedState]:
    return ScriptCall("listen", (tenant, channel, task_id, gateway), _state)


def _state(row: list[Any] | int) -> PublishedState:
    if isinstance(row, int):
        return PublishedState(Outcome.OK, "running", row, None)
    outcome, status, batch, error = row
    return PublishedState(Outcome(outcome), status.decode(), batch, error and msgspec.json.decode(error, type=Error))
