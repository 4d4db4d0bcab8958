"""What the formats of compat/ share: they have no ids and no snapshots, so an answer can only be added to."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, ClassVar
from zlib import crc32

from msgspec.structs import astuple

from tokentee.events import (
    FILE,
    Citation,
    Data,
    Datum,
    Done,
    Error,
    Queued,
    Reasoning,
    Snapshot,
    Source,
    Text,
    ToolCallPart,
    ToolCallPiece,
    ToolRun,
    Waiting,
)
from tokentee.message import parts_of
from tokentee_core.entries import DELTA, REASONING, WITHDRAWN_CALL, to_json, unpack
from tokentee_gateway.fanout.format import OutputFormat, Tag

CUT = Error("stream_cut", "The gateway ended this stream before the answer was complete: shutdown, or token expiry.")
CANCELLED = Error("cancelled", "The task was cancelled before the answer was complete.")
RESTARTED = Error(
    "answer_restarted",
    "The answer started again, and this format cannot take text back. "
    "Discard what arrived, and call again with the same X-Msg-Id or read the task's events anew.",
)
END = b"data: [DONE]\n\n"


def frame(value: Any) -> bytes:
    return b"data: %b\n\n" % to_json(value)


def escaped(text: str) -> bytes:
    return to_json(text)[1:-1]


def file_in(datum: Datum) -> dict[str, str] | None:
    """An agent's own event may have the name `file` and another shape."""
    fields = datum.data if datum.name == FILE and isinstance(datum.data, dict) else {}
    file = {name: fields[name] for name in ("mediaType", "url") if isinstance(fields.get(name), str)}
    return file if len(file) == 2 else None


@dataclass(slots=True)
class _Sent:
    """Holds only enough of a text to recognise it, since every viewer that falls behind copies this."""

    size: int = 0
    checksum: int = 0

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self.checksum = crc32(piece, self.checksum)

    def begins(self, whole: bytes) -> bool:
        return crc32(whole[: self.size]) == self.checksum


@dataclass(slots=True)
class ToolUse:
    index: int
    call_id: str
    name: str
    kind: str | None
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class AppendOnlyFormat(OutputFormat):
    """Turns a task's events into calls of the methods that subclasses fill in. Pieces of text come escaped."""

    resumable = False
    shows_unfinished_runs: ClassVar[bool] = False

    def __init__(self) -> None:
        # Output is held until the replay's first flush, so that a late viewer never sees an abandoned attempt.
        self._held: list[bytes] | None = []
        self.forget()

    def forget(self) -> None:
        """Goes back to the state of an empty answer."""
        self._text, self._reasoning = _Sent(), _Sent()
        self.calls: dict[int, ToolUse] = {}
        self.sources: list[Citation] = []
        self.runs: dict[str, bool] = {}
        """Whether each has finished, by callId."""
        self._data_count = 0

    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        if self.has_failed:
            return b""
        if self._held is None:
            return self._translate(head, body)
        if not self._held:
            first = unpack(head, body)
            self._held.append(
                self.begin(tag, event_id, first.metadata if isinstance(first, Queued | Snapshot) else None)
            )
        self._held.append(self._translate(head, body))
        return b""

    def flush(self) -> bytes:
        held, self._held = self._held, None
        return b"".join(held or ())

    def _translate(self, head: bytes, body: bytes) -> bytes:
        if head == DELTA:
            self._text.add(body)
            return self.text(body)
        if head == REASONING:
            self._reasoning.add(body)
            return self.reasoning(body)
        match event := unpack(head, body):
            case ToolCallPiece():
                return self._tool_call(event)
            case ToolRun():
                return self._tool_run(event)
            case Source():
                return self._source(event)
            case Data():
                return self._data(event)
            case Waiting() if self._held is None:
                return self.waiting(event)
            case Snapshot():
                return self._snapshot(event)
            case Done():
                return self.done(event)
        return b""

    def _tool_call(self, piece: ToolCallPiece) -> bytes:
        start, call = b"", self.calls.get(piece.index)
        if call is None:
            call_id = piece.call_id or f"call_{piece.index}"
            call = self.calls[piece.index] = ToolUse(piece.index, call_id, piece.name, piece.kind)
            start = self.tool_start(call)
        elif piece.name and not call.name:
            call.name = piece.name
            start = self.tool_name(call)
        call.pieces.append(piece.arguments)
        return start + (self.tool_arguments(call, piece.arguments) if piece.arguments else b"")

    def _tool_run(self, run: ToolRun) -> bytes:
        if self.runs.get(run.call_id):
            return b""
        if run.is_finished or self.shows_unfinished_runs:
            self.runs[run.call_id] = run.is_finished
        return self.tool_run(run)

    def _source(self, source: Source) -> bytes:
        self.sources.append(citation := Citation(*astuple(source)))
        return self.source(citation)

    def _data(self, datum: Data) -> bytes:
        self._data_count += 1
        return self.data(datum)

    def _snapshot(self, whole: Snapshot) -> bytes:
        if self.calls and any(datum.name == WITHDRAWN_CALL for datum in whole.data):
            self.calls = {}  # The answer's ending follows, and says why nobody must run them.
            return b""
        if self._is_extended_by(whole):
            return self._difference(whole)
        self.forget()
        if self._held is None:
            return self.restart(self._difference(whole))
        del self._held[1:]
        return self._difference(whole)

    def _is_extended_by(self, whole: Snapshot) -> bool:
        calls = dict(enumerate(whole.tool_calls))
        return (
            self._text.begins(escaped(whole.text))
            and self._reasoning.begins(escaped(whole.reasoning))
            and self.sources == whole.sources[: len(self.sources)]
            and self.runs.keys() <= {part.call_id for part in whole.parts if type(part) is ToolRun}
            and all(
                index in calls
                and calls[index].call_id in ("", sent.call_id)
                and calls[index].arguments.startswith(sent.arguments)
                for index, sent in self.calls.items()
            )
        )

    def _difference(self, whole: Snapshot) -> bytes:
        # `seen` has the bytes of text and of reasoning, and the number of other parts, up to the one in hand.
        out, seen = [], Counter[type]()
        for part in parts_of(whole):
            before = seen[type(part)]
            seen[type(part)] += 1
            match part:
                case Text() | Reasoning():
                    head, sent = (DELTA, self._text) if type(part) is Text else (REASONING, self._reasoning)
                    piece = escaped(part.text)
                    seen[type(part)] = before + len(piece)
                    out.append(self._translate(head, rest) if (rest := piece[sent.size - before :]) else b"")
                case ToolCallPart():
                    known = len(self.calls[before].arguments) if before in self.calls else 0
                    rest_of_call = ToolCallPiece(before, part.call_id, part.name, part.arguments[known:], part.kind)
                    out.append(self._tool_call(rest_of_call))
                case ToolRun() if self.runs.get(part.call_id) != part.is_finished:
                    out.append(self._tool_run(part))
                case Source() if before >= len(self.sources):
                    out.append(self._source(part))
                case Data() if before >= self._data_count:
                    out.append(self._data(part))
        self._data_count = seen[Data]
        return b"".join(out)

    @abstractmethod
    def begin(self, tag: Tag, event_id: bytes, metadata: Any) -> bytes: ...

    @abstractmethod
    def text(self, piece: bytes) -> bytes: ...

    @abstractmethod
    def reasoning(self, piece: bytes) -> bytes: ...

    @abstractmethod
    def tool_start(self, call: ToolUse) -> bytes: ...

    @abstractmethod
    def tool_name(self, call: ToolUse) -> bytes:
        """Names a call that started without a name."""

    @abstractmethod
    def tool_arguments(self, call: ToolUse, piece: str) -> bytes: ...

    @abstractmethod
    def source(self, citation: Citation) -> bytes: ...

    @abstractmethod
    def tool_run(self, run: ToolRun) -> bytes: ...

    @abstractmethod
    def data(self, datum: Datum) -> bytes: ...

    def waiting(self, waiting: Waiting) -> bytes:
        return b""

    @abstractmethod
    def restart(self, replacement: bytes) -> bytes:
        """What the client has is no longer the answer."""

    @abstractmethod
    def done(self, done: Done) -> bytes: ...
