"""The events that a publisher may send, and their check. The gateway and the Python client both use it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from tokentee.events import (
    Data,
    Delta,
    Error,
    Reasoning,
    Snapshot,
    Source,
    ToolCall,
    ToolCallPiece,
    ToolRun,
    Usage,
    Waiting,
)

MOST_BATCHES, MOST_EVENTS = 1000, 5000
"""In one request."""
LONGEST_CALL_NAMES = 1 << 17
"""A tool call's id and name together. Every piece of the call repeats them."""
LARGEST_PROVIDER_DATA = 1 << 18
LONGEST_MESSAGE = 2000

Name = Annotated[str, Meta(min_length=1, max_length=256)]


class UsageSoFar(Struct, tag="usage", omit_defaults=True):
    """It replaces the one before. Viewers get the last with `done`."""

    usage: Usage
    model: Name | None = None


class Ending(Struct, tag="done", rename="camel", omit_defaults=True):
    """A `done` as a publisher sends it."""

    status: Literal["completed", "failed", "cancelled"] = "completed"
    finish_reason: Name | None = None
    usage: Usage | None = None
    error: Error | None = None
    provider_data: dict[str, Any] | None = None
    model: Name | None = None


Published = Delta | Reasoning | ToolCallPiece | ToolRun | Source | Data | Waiting | Snapshot | UsageSoFar | Ending

_TYPES: dict[str, type[Published]] = {str(each.__struct_config__.tag): each for each in get_args(Published)}
_IGNORED = {"type", "taskId", "msgId", "id", "cancelReason"}
"""Viewers get these, so an event that is passed on from another task has them."""


def plain(value: Any) -> Any:
    """Returns it as decoded JSON. A tool may return any object, so one that has no JSON form becomes its text."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_plain_object)


def _plain_object(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return dict(value) if isinstance(value, Mapping) else str(value)


def checked_event(given: Any) -> Published:
    """Takes decoded JSON. Raises ValueError with the cause."""
    kind = given.get("type") if type(given) is dict else None
    if kind == "delta" and len(given) == 2 and type(text := given.get("text")) is str:
        return Delta(text)
    if not isinstance(kind, str) or kind not in _TYPES:
        shown = f"The type {kind[:64]!r} is unknown. " if isinstance(kind, str) else ""
        raise ValueError(f"{shown}An event is an object whose `type` is one of {', '.join(_TYPES)}")
    if unknown := given.keys() - _IGNORED - set(fields := _TYPES[kind].__struct_encode_fields__):
        raise ValueError(f"A {kind} event has no field {min(unknown)[:64]!r}. It has {', '.join(fields)}")
    try:
        event = msgspec.convert(_completed(given), _TYPES[kind])
        _check(event)
    except ValueError as error:
        raise ValueError(f"A {kind} event is not valid: {str(error)[:200]}") from None
    return event


def _completed(given: dict[str, Any]) -> dict[str, Any]:
    """Writes out the short forms that a publisher may use."""
    event = {name: value for name, value in given.items() if value is not None or name == "result"}
    if isinstance(arguments := event.get("arguments"), dict | list):
        event["arguments"] = msgspec.json.encode(arguments).decode()
    if isinstance(usage := event.get("usage"), dict):
        counts = [usage.get("inputTokens"), usage.get("outputTokens")]
        event["usage"] = {"totalTokens": sum(count for count in counts if type(count) is int)} | usage
    if event["type"] == "done" and ("error" in event or event.get("status") == "failed"):
        error = event.get("error", "The publisher gave no cause.")
        error = error if isinstance(error, dict) else {"message": error}
        event = {"status": "failed"} | event | {"error": {"code": "publisher_error"} | error}
    return event


def _check(event: Published) -> None:
    match event:
        case ToolCallPiece() if not 0 <= event.index < 10_000:
            raise ValueError("index counts a task's calls from 0")
        case ToolCallPiece() | ToolRun():
            _check_call(event)
        case Snapshot():
            for call in (*event.tool_calls, *event.parts):
                if isinstance(call, ToolCall | ToolRun):
                    _check_call(call)
        case UsageSoFar():
            _check_usage(event.usage)
        case Ending():
            _check_ending(event)


def _check_call(call: ToolCallPiece | ToolCall | ToolRun) -> None:
    if not call.call_id:
        raise ValueError("callId is missing or empty")
    if len(call.call_id) + len(call.name) + len(getattr(call, "kind", None) or "") > LONGEST_CALL_NAMES:
        raise ValueError(f"callId and name have more than {LONGEST_CALL_NAMES} characters")


def _check_usage(usage: Usage) -> None:
    if not all(0 <= (count or 0) < 1e13 for count in msgspec.structs.astuple(usage)):
        raise ValueError("a count in usage is negative or too large")


def _check_ending(ending: Ending) -> None:
    if ending.usage:
        _check_usage(ending.usage)
    if len(msgspec.json.encode(ending.provider_data)) > LARGEST_PROVIDER_DATA:
        raise ValueError(f"providerData is larger than {LARGEST_PROVIDER_DATA} bytes as JSON")
    if error := ending.error:
        if ending.status != "failed":
            raise ValueError("only the status failed has an error")
        error.message, error.code = error.message[:LONGEST_MESSAGE], error.code[:256]
        error.upstream_code = error.upstream_code and error.upstream_code[:256]


class Progress(Struct, omit_defaults=True):
    """What the gateway answers to a batch."""

    status: str
    batch: int
    """The last one that is stored."""
    error: Error | None = None
    """Why the gateway has failed the task, if it has."""


class BatchReply(Struct, omit_defaults=True, gc=False):
    """Like Progress, for one batch among several. A refusal has `refused`, with the status that it would have alone."""

    status: str | None = None
    batch: int | None = None
    error: Error | None = None
    refused: Error | None = None
