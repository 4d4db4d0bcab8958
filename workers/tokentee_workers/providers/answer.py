"""What every format gathers of an answer. Whatever an upstream sent is checked here before it becomes an event."""

from collections.abc import Callable, Hashable
from secrets import token_hex
from typing import Any

import msgspec

from tokentee.events import Delta, Event, Reasoning, Snapshot, Source, ToolCallPiece, Usage
from tokentee.message import Message


def text_in(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count_in(fields: Any, *path: str) -> int:
    """0 unless a sane number of tokens is at that path."""
    for name in path:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return int(fields) if isinstance(fields, int | float) and 0 < fields < 1e15 else 0


def usage_of(input_tokens: int, output_tokens: int, reasoning: int = 0, cached: int = 0) -> Usage:
    return Usage(input_tokens, output_tokens, input_tokens + output_tokens, reasoning or None, cached or None)


class Answer:
    def __init__(self, so_far: Callable[[], Message]) -> None:
        self.events: list[Event] = []
        """Emptied by the relay after each `feed`."""
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        self.provider_data: dict[str, Any] | None = None
        self.stop_path: str | None = None
        """Of the call that stops this one, below the base URL."""
        self.complete = False
        """The provider's sign of completion has come, though usage or an error may still follow."""
        self.finished = False
        """Nothing more that matters can follow."""
        self.has_news = False
        """Tells the relay to look at `provider_data`, `stop_path` and `complete`, which it does not for each token."""
        self.calls: dict[Hashable, ToolCallPiece] = {}
        """By the provider's key for each. `arguments` is its latest piece that was not empty."""
        self._so_far = so_far

    def say(self, text: Any) -> None:
        if text_in(text):
            self.events.append(Delta(text))

    def think(self, text: Any) -> None:
        if text_in(text):
            self.events.append(Reasoning(text))

    def cite(self, title: Any, url: Any, text: Any = None) -> None:
        source = Source(text_in(title) or None, text_in(url) or None, text_in(text) or None)
        if source != Source():
            self.events.append(source)

    def call_tool(self, key: Hashable, call_id: Any = None, name: Any = None, arguments: Any = None) -> None:
        """Starts or continues a call. `arguments` is a piece of JSON text, or the whole value."""
        if (call := self.calls.get(key)) is None:
            call = self.calls[key] = ToolCallPiece(len(self.calls), text_in(call_id) or f"call_{token_hex(8)}")
        elif not arguments and (call.name or not name):
            return
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else msgspec.json.encode(arguments).decode()
        call.name, call.arguments = call.name or text_in(name), arguments or call.arguments
        self.events.append(ToolCallPiece(call.index, call.call_id, call.name, arguments))

    def join_deltas(self) -> None:
        """Under load a read holds several tokens, and storing one event costs much less than storing each."""
        texts = [event.text for event in self.events if type(event) is Delta]
        if len(texts) == len(self.events):
            self.events = [Delta("".join(texts))]

    def snapshot(self) -> Snapshot:
        message = self._so_far()
        for event in self.events:
            message.apply(event)
        return message.snapshot()

    def replace_text(self, text: str) -> None:
        snapshot = self.snapshot()
        if snapshot.text != text:
            snapshot.text = text
            self.events.append(snapshot)

    def keep(self, **fields: Any) -> None:
        """Adds to providerData, leaving out what is empty."""
        data = (self.provider_data or {}) | {name: value for name, value in fields.items() if value}
        self.provider_data, self.has_news = data or None, True

    def completed(self, finish_reason: str | None = None) -> None:
        self.finish_reason = finish_reason or self.finish_reason
        self.complete = self.has_news = True
