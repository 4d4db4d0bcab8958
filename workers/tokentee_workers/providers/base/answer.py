"""What every provider gathers of an answer. Whatever an upstream sent is checked here before it becomes an event."""

from collections.abc import Container, Hashable, Iterable, Mapping
from secrets import token_hex
from typing import Any, Protocol

from msgspec import UNSET
from msgspec.structs import replace

from tokentee.events import (
    Data,
    Delta,
    Event,
    Part,
    Reasoning,
    Snapshot,
    Source,
    Text,
    ToolCallPiece,
    ToolRun,
    Usage,
)
from tokentee.message import Message
from tokentee.published import LONGEST_CALL_NAMES
from tokentee_workers.failure import malformed
from tokentee_workers.providers.base.values import json_text, text_in

LONGEST_MODEL_NAME = 256


class AnswerListener(Protocol):
    """Hears of everything but the events, which it takes from the answer after each read."""

    def message(self) -> Message:
        """Returns the fold of the events that it has taken."""

    def on_provider_data(self, data: dict[str, Any] | None) -> None: ...

    def on_stop_path(self, path: str) -> None: ...

    def on_complete(self, is_complete: bool) -> None: ...


class Answer:
    def __init__(self, listener: AnswerListener, used_call_ids: Iterable[str]) -> None:
        self.events: list[Event] = []
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        self.model: str | None = None
        self.has_news = False
        """`usage`, `model` or the number of calls has changed since the listener last reset this."""
        self.provider_data: dict[str, Any] | None = None
        self.stop_path: str | None = None
        """The path, below the base URL, of the call that stops this one."""
        self.complete = False
        """The provider's sign of completion has come, though usage or an error may still follow."""
        self.finished = False
        """Nothing more that matters can follow."""
        self.calls: dict[Hashable, ToolCallPiece] = {}
        """By the provider's key for each. `arguments` is its latest piece that was not empty."""
        self.runs: dict[Hashable, ToolRun] = {}
        self._call_ids = set(used_call_ids)
        self._kept: dict[str, Any] = {}
        self._listener = listener

    def add_text(self, text: Any) -> None:
        if text_in(text):
            self.events.append(Delta(text))

    def add_reasoning(self, text: Any) -> None:
        if text_in(text):
            self.events.append(Reasoning(text))

    def add_source(self, title: Any, url: Any, text: Any = None, start: int = 0, end: int = 0) -> None:
        source = Source(text_in(title) or None, text_in(url) or None, text_in(text) or None)
        if source != Source():
            self.events.append(replace(source, start=start, end=end) if 0 < end >= start else source)

    def add_data(self, name: Any, data: Any) -> None:
        self.events.append(Data(text_in(name) or "unknown", data))

    def keep_unknown(self, fields: Mapping[str, Any], known: Container[str]) -> None:
        """Keeps the lists and objects beside the output as `data`. Servers repeat these, so each is kept once."""
        for name, value in fields.items():
            if name not in known and value and isinstance(value, list | dict) and self._kept.get(name) != value:
                self._kept[name] = value
                self.add_data(name, value)

    def new_call_id(self, given: Any) -> str:
        """The provider's id, unless it has none, or this answer or the conversation has used it."""
        call_id = text_in(given)
        if not call_id or call_id in self._call_ids:
            call_id = f"{call_id or 'call'}_{token_hex(8)}"
        self._call_ids.add(call_id)
        return call_id

    def call_tool(
        self, key: Hashable, call_id: Any = None, name: Any = None, arguments: Any = None, kind: str | None = None
    ) -> None:
        """Starts or continues a call that the caller must run. `arguments` is a piece of text, or the whole value."""
        if (call := self.calls.get(key)) is None:
            call = self.calls[key] = ToolCallPiece(len(self.calls), self.new_call_id(call_id), kind=kind)
            self.has_news = True
        elif not arguments and (call.name or not name):
            return
        piece = json_text(arguments)
        call.name, call.arguments = call.name or text_in(name), piece or call.arguments
        if len(call.call_id) + len(call.name) > LONGEST_CALL_NAMES:
            raise malformed(f"a tool call whose id and name have more than {LONGEST_CALL_NAMES} characters")
        self.events.append(ToolCallPiece(call.index, call.call_id, call.name, piece, call.kind))

    def run_tool(
        self,
        key: Hashable,
        call_id: Any = None,
        name: Any = None,
        arguments: Any = None,
        result: Any = UNSET,
        error: Any = None,
    ) -> None:
        """Starts or finishes a run of the upstream's own. What is left out stays as it was."""
        before = self.runs.get(key) or ToolRun(self.new_call_id(call_id))
        run = ToolRun(before.call_id, before.name or text_in(name), json_text(arguments) or before.arguments)
        run = replace(run, error=json_text(error)) if error else replace(run, result=result)
        if run != self.runs.get(key) and (run.is_finished or not before.is_finished):
            self.runs[key] = run
            self.events.append(run)

    def join_pieces(self) -> None:
        """Under load a read holds several tokens, and storing one event costs much less than storing each."""
        texts = [event.text for event in self.events if type(event) is Delta]
        if len(texts) == len(self.events):
            self.events = [Delta("".join(texts))]
        elif not texts:
            self._join_pieces_of_calls()

    def _join_pieces_of_calls(self) -> None:
        """Calls that take turns would otherwise store their ids and names again with every piece."""
        by_index: dict[int, list[ToolCallPiece]] = {}
        for event in self.events:
            if type(event) is not ToolCallPiece:
                return
            by_index.setdefault(event.index, []).append(event)
        self.events = [
            replace(pieces[-1], arguments="".join(piece.arguments for piece in pieces)) for pieces in by_index.values()
        ]

    def snapshot(self) -> Snapshot:
        message = Message(keeps_all=True)
        message.apply(self._listener.message().snapshot())
        for event in self.events:
            message.apply(event)
        return message.snapshot()

    def replace_parts(self, parts: list[Part]) -> None:
        task, message = self._listener.message(), Message(keeps_all=True)
        message.apply(Snapshot(task.step, task.metadata, parts=parts))
        self.events.append(message.snapshot())

    def replace_text(self, text: str) -> None:
        """The new text takes the place of the last that there was."""
        snapshot = self.snapshot()
        if snapshot.text != text:
            parts = snapshot.parts
            last = max((at for at, part in enumerate(parts) if type(part) is Text), default=len(parts))
            before = [part for part in parts[:last] if type(part) is not Text]
            self.replace_parts([*before, *([Text(text)] if text else ()), *parts[last + 1 :]])

    def set_usage(self, usage: Usage) -> None:
        """Some servers send zeros until they know, or because they never do."""
        if usage.total_tokens and usage != self.usage:
            self.usage, self.has_news = usage, True

    def set_model(self, model: Any) -> None:
        if model != self.model and 0 < len(text_in(model)) <= LONGEST_MODEL_NAME:
            self.model, self.has_news = model, True

    def set_provider_data(self, **fields: Any) -> None:
        """Adds to providerData, leaving out what is empty."""
        data = (self.provider_data or {}) | {name: value for name, value in fields.items() if value}
        if (data or None) != self.provider_data:
            self.provider_data = data
            if not self.finished:  # Otherwise `done` is about to carry it.
                self._listener.on_provider_data(data)

    def set_stop_path(self, path: str) -> None:
        self.stop_path = path
        self._listener.on_stop_path(path)

    def completed(self, finish_reason: str | None = None) -> None:
        self.finish_reason = finish_reason or self.finish_reason
        self.complete = True
        self._listener.on_complete(True)

    def reopen(self) -> None:
        """Output has followed the sign of completion, so the answer needs another."""
        if self.complete:
            self.complete = False
            self._listener.on_complete(False)
