"""The fold: what a task's events add up to."""

from collections import deque
from collections.abc import Container
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from tokentee.events import (
    FILE,
    Citation,
    Data,
    Datum,
    Delta,
    Done,
    Error,
    Event,
    Part,
    Queued,
    Reasoning,
    Snapshot,
    Source,
    Status,
    Text,
    ToolCall,
    ToolCallPart,
    ToolCallPiece,
    ToolRun,
    Usage,
    Wait,
    Waiting,
)

DATA_KEPT = 100
"""The view `data` has this many of the latest."""
DATA_IN_PARTS = 1000
"""`parts` has this many of the first, and every file."""


OnBusy = Literal["parallel", "queue", "interrupt", "reject"]
"""What a submit does if its channel has another bubble's unfinished task."""


class Task(Struct, rename="camel", kw_only=True):
    """A task as the API shows it."""

    task_id: str
    msg_id: str
    step: int
    channel: str | None
    upstream: str
    user: str | None = None
    status: Status
    events_url: str = ""
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    sources: list[Citation]
    data: list[Datum]
    parts: list[Part] = []
    data_omitted: int = 0
    parts_omitted: int = 0
    waiting: Wait | None = None
    finish_reason: str | None
    usage: Usage | None
    error: Error | None
    provider_data: dict[str, Any] | None
    model: str | None = None
    cancel_reason: str | None = None
    metadata: Any
    attempt: int
    answered_by: str | None = None
    continued: int = 0
    created_at: str
    finished_at: str | None


def parts_of(snapshot: Snapshot) -> list[Part]:
    return snapshot.parts or [
        *([Reasoning(snapshot.reasoning)] if snapshot.reasoning else ()),
        *([Text(snapshot.text)] if snapshot.text else ()),
        *(ToolCallPart(*astuple(call)) for call in snapshot.tool_calls),
        *(Source(*astuple(source)) for source in snapshot.sources),
        *(Data(*astuple(datum)) for datum in snapshot.data),
    ]


def runs_as_calls(parts: list[Part], call_ids: Container[str]) -> list[Part]:
    """For an agent that turns out to leave these tools to its caller."""
    return [
        ToolCallPart(part.call_id, part.name, part.arguments)
        if type(part) is ToolRun and part.call_id in call_ids
        else part
        for part in parts
    ]


class Message:
    """Pieces are kept in lists and joined on demand, so that folding takes linear time.

    With `keeps_all`, its parts leave nothing out.
    """

    def __init__(self, *, keeps_all: bool = False) -> None:
        self.done: Done | None = None
        self._keeps_all = keeps_all
        self._restore(Snapshot())

    def _restore(self, snapshot: Snapshot) -> None:
        self.step: int = snapshot.step
        self.metadata: Any = snapshot.metadata
        self._waiting = snapshot.waiting
        self._parts: list[Any] = list(parts_of(snapshot))
        self._pieces: dict[int, list[str]] = {}
        """What has not been joined to its part yet. Here and below, a part is known by its position."""
        self._call_at = dict(enumerate(at for at, part in enumerate(self._parts) if type(part) is ToolCallPart))
        self._run_at = {part.call_id: at for at, part in enumerate(self._parts) if type(part) is ToolRun}
        data = [Datum(part.name, part.data) for part in self._parts if type(part) is Data]
        self._latest_data = deque(snapshot.data or data, DATA_KEPT)
        self._parts_omitted = snapshot.parts_omitted
        self.data_count: int = len(data) + snapshot.parts_omitted

    def apply(self, event: Event) -> None:
        self._waiting = None
        match event:
            case Delta():
                self._extend(Text, event.text)
            case Reasoning():
                self._extend(Reasoning, event.text)
            case ToolCallPiece():
                self._extend_call(event)
            case ToolRun():
                self._update_run(event)
            case Source():
                self._parts.append(Source(event.title, event.url, event.text, event.start, event.end))
            case Data():
                self._add_data(event)
            case Waiting():
                self._waiting = Wait(event.reason, event.position, event.until, event.status)
            case Queued():
                self.step, self.metadata = event.step, event.metadata
            case Snapshot():
                self._restore(event)
            case Done():
                self.done = event

    @property
    def part_count(self) -> int:
        return len(self._parts)

    def skip_data(self) -> None:
        """Counts a `data` event that both views are sure to leave out, which then need not be decoded."""
        self.data_count += 1
        self._parts_omitted += 1

    def _extend(self, kind: type[Text | Reasoning], piece: str) -> None:
        parts = self._parts
        if parts and type(parts[-1]) is kind:
            self._pieces.setdefault(len(parts) - 1, []).append(piece)
        elif piece:
            parts.append(kind(piece))

    def _extend_call(self, piece: ToolCallPiece) -> None:
        at = self._call_at.setdefault(piece.index, len(self._parts))
        if at == len(self._parts):
            self._parts.append(ToolCallPart("", "", ""))
        call = self._parts[at]
        self._parts[at] = ToolCallPart(
            piece.call_id or call.call_id, piece.name or call.name, call.arguments, piece.kind or call.kind
        )
        self._pieces.setdefault(at, []).append(piece.arguments)

    def _update_run(self, event: ToolRun) -> None:
        at = self._run_at.setdefault(event.call_id, len(self._parts))
        if at == len(self._parts):
            self._parts.append(ToolRun(event.call_id))
        run = self._parts[at]
        self._parts[at] = ToolRun(
            run.call_id, event.name or run.name, event.arguments or run.arguments, event.result, event.error
        )

    def _add_data(self, event: Data) -> None:
        self._latest_data.append(Datum(event.name, event.data))
        if self.data_count < DATA_IN_PARTS or event.name == FILE or self._keeps_all:
            self.data_count += 1
            self._parts.append(Data(event.name, event.data))
        else:
            self.skip_data()

    def snapshot(self) -> Snapshot:
        parts = self._parts
        for at, pieces in self._pieces.items():
            name = "arguments" if type(parts[at]) is ToolCallPart else "text"
            parts[at] = replace(parts[at], **{name: "".join([getattr(parts[at], name), *pieces])})
        self._pieces = {}
        return Snapshot(
            self.step,
            self.metadata,
            "".join([part.text for part in parts if type(part) is Text]),
            "".join([part.text for part in parts if type(part) is Reasoning]),
            [ToolCall(*astuple(parts[at])) for _, at in sorted(self._call_at.items())],
            [Citation(*astuple(part)) for part in parts if type(part) is Source],
            list(self._latest_data),
            list(parts),
            self.data_count - len(self._latest_data),
            self._parts_omitted,
            self._waiting,
        )
