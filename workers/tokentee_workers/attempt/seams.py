"""Joins a call to the answer that it goes on from, by dropping what it repeats: in the events, and in the reply."""

from abc import ABC, abstractmethod
from collections import Counter
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from tokentee.events import Data, Delta, Event, Reasoning, Source, ToolCallPiece, ToolRun
from tokentee_core.store.earlier import Earlier
from tokentee_workers.attempt.reply_events import data_of, encoded_like, object_in, split_events, with_data
from tokentee_workers.failure import cannot_go_on
from tokentee_workers.providers.base.provider import Provider


class Seam(ABC):
    """Raises Failure if the stored reply cannot be gone on from. `is_last` lets go of what is held."""

    def __init__(self, earlier: Earlier, kind: type[Provider]) -> None:
        self._earlier, self._kind = earlier, kind
        if earlier.reply and not earlier.reply.endswith(b"\n" if kind.json_lines else (b"\n\n", b"\r\n\r\n")):
            raise cannot_go_on()
        self.setup()

    @abstractmethod
    def setup(self) -> None: ...

    def introduce(self, provider: Provider) -> None:  # noqa: B027 - most seams have nothing to say
        """Tells the provider what it has to know of the earlier answer."""

    @abstractmethod
    def events(self, events: list[Event], *, is_last: bool = False) -> list[Event]: ...

    @abstractmethod
    def reply(self, data: bytes, *, is_last: bool = False) -> bytes:
        """`data` has whole events."""

    def _split(self, data: bytes) -> list[bytes]:
        return split_events(data, are_lines=self._kind.json_lines)


def overlap(old: str, new: str, *, is_all: bool) -> int | None:
    """How much of the start of `new` repeats `old`. Returns None if only more of `new` can tell.

    Some servers echo the prefill. It is sent without its trailing whitespace, which the model then writes again.
    """
    echo, said = old.strip(), new.lstrip()
    at = len(new) - len(said) + len(echo) if said.startswith(echo) else 0
    if not is_all and (echo.startswith(said) or not new[at:].strip()):
        return None
    pairs = zip(old[len(old.rstrip()) :], new[at:], strict=False)
    return at + len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


class PrefillSeam(Seam):
    """For a new call that was given the text so far as the start of its answer."""

    def setup(self) -> None:
        if not self._kind.prefill:
            raise cannot_go_on()
        self._prefill, earlier = self._kind.prefill, self._earlier
        self._old, self._lacking = earlier.answer.text, ""
        if earlier.head:
            # A worker writes the reply first, so that may be ahead of the events.
            text = "".join(self._prefill.text_of(object_in(event)) for event in self._split(earlier.reply))
            if self._prefill.ends_text.search(earlier.reply) or not text.startswith(self._old):
                raise cannot_go_on()
            self._old, self._lacking = text, text[len(self._old) :]
        self._held_text: str | None = ""
        self._held_events: list[tuple[bytes, dict[str, Any]]] | None = []
        """Each is None once the overlap has been dropped."""

    @property
    def text(self) -> str:
        return self._old

    def introduce(self, provider: Provider) -> None:
        provider.begin_with(self._old)

    def events(self, events: list[Event], *, is_last: bool = False) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if self._held_text is not None and type(event) is Delta:
                self._held_text += event.text
                kept += self._release_text(is_all=False)
            else:
                kept += (*self._release_text(is_all=True), event) if self._held_text else (event,)
        return kept + self._release_text(is_all=True) if is_last else kept

    def _release_text(self, *, is_all: bool) -> list[Event]:
        if (new := self._held_text) is None or (repeated := overlap(self._old, new, is_all=is_all)) is None:
            return []
        self._held_text, text = None, self._lacking + new[repeated:]
        return [Delta(text)] if text else []

    def reply(self, data: bytes, *, is_last: bool = False) -> bytes:
        if (held := self._held_events) is None:
            return data
        held += ((event, object_in(event)) for event in self._split(data))
        new = "".join(self._prefill.text_of(fields) for _, fields in held)
        if (repeated := overlap(self._old, new, is_all=is_last)) is None:
            return b""
        self._held_events, kept = None, []
        for event, fields in held:
            text = self._prefill.text_of(fields)
            if fields and (sequel := self._prefill.as_sequel(fields, text[repeated:])) is not None:
                kept.append(with_data(event, encoded_like(data_of(event), sequel)))
            elif not fields:
                kept.append(event)
            repeated = max(0, repeated - len(text))
        return b"".join(kept)


class ReplaySeam(Seam):
    """For a run that the upstream streams again from its start, which gives its provider all that it has to know."""

    def setup(self) -> None:
        answer = self._earlier.answer
        self._known: Counter[object] = Counter(type(part) for part in answer.parts if isinstance(part, Source | Data))
        """How many characters or parts of each sort are still to be dropped. A call goes by its index."""
        self._known.update({Delta: len(answer.text), Reasoning: len(answer.reasoning)})
        self._known.update({index: len(call.arguments) for index, call in enumerate(answer.tool_calls)})
        self._runs = {part.call_id: part.is_finished for part in answer.parts if type(part) is ToolRun}
        numbers = (self._number_of(event) for event in reversed(self._split(self._earlier.reply)))
        self._last_number = next((number for number in numbers if number is not None), None)
        if self._earlier.reply and self._last_number is None:
            raise cannot_go_on()

    def _number_of(self, event: bytes) -> int | None:
        number = object_in(event).get(self._kind.sequence_field)
        return number if type(number) is int else None

    def events(self, events: list[Event], *, is_last: bool = False) -> list[Event]:
        return [rest for event in events if (rest := self._rest_of(event))]

    def _rest_of(self, event: Event) -> Event | None:
        match event:
            case Delta() | Reasoning():
                text = event.text[self._drop(type(event), len(event.text)) :]
                return type(event)(text) if text else None
            case ToolCallPiece() if event.index < len(self._earlier.answer.tool_calls):
                arguments = event.arguments[self._drop(event.index, len(event.arguments)) :]
                return replace(event, arguments=arguments) if arguments else None
            case ToolRun() if event.call_id in self._runs:
                return event if event.is_finished and not self._runs[event.call_id] else None
            case Source() | Data():
                return None if self._drop(type(event), 1) else event
        return event

    def _drop(self, sort: object, most: int) -> int:
        self._known[sort] -= (count := min(self._known[sort], most))
        return count

    def reply(self, data: bytes, *, is_last: bool = False) -> bytes:
        if self._last_number is None:
            return data
        events = self._split(data)
        for at, event in enumerate(events):
            if (self._number_of(event) or 0) > self._last_number:
                self._last_number = None
                return b"".join(events[at:])
        return b""
