"""What the module of a kind has to supply, and the reading that all kinds share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import msgspec
from msgspec import Struct

from tokentee.events import Done
from tokentee.sse import EventTooLarge, SseParser
from tokentee_core.announcement import ChatTemplate
from tokentee_core.config.upstream import SEGMENT, Upstream
from tokentee_core.passthrough import Call, Dialect, Route
from tokentee_core.store.records import Job
from tokentee_workers.failure import Failure, cut_short, from_stream, html_page, malformed
from tokentee_workers.providers.base.answer import Answer, AnswerListener
from tokentee_workers.providers.base.ending import Cause, judge
from tokentee_workers.providers.base.framing import BLANK, JsonLines, JsonRepairer, Leftover, splitter
from tokentee_workers.providers.base.prefill import Prefill
from tokentee_workers.providers.base.system_prompt import replace_system

# Walking over JSON of another shape raises one of these.
_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_NO_PIECE = object()


class RequestParts(NamedTuple):
    """A provider's share of a POST. Of the URL it gives only the end of the path, so it cannot change the host."""

    path: str
    body: dict[str, Any]
    stop_body: dict[str, Any] | None = None
    """Set if closing the socket leaves the call running. It is stored in Redis, so it holds no key."""
    adds_usage: bool = False
    """Whether the body asks for a report of usage that the caller of a pass-through has not asked for."""


def segment(name: str, value: Any) -> str:
    if not isinstance(value, str) or not SEGMENT.fullmatch(value):
        raise Failure("invalid_request", f"{name} must be one path segment: letters, digits and . _ : @ ~ -")
    return value


class NoOptions(Struct):
    pass


class Provider(Answer, ABC):
    """Its class builds requests. An instance turns the bytes of one reply into events."""

    example_url: ClassVar[str]
    endpoint_path: ClassVar[re.Pattern[str] | None] = None
    """Finds the end of a configured URL that `request` adds by itself."""
    key_header: ClassVar[str] = "Authorization"
    options_type: ClassVar[type[Struct]] = NoOptions
    """Declares the settings that only this kind has."""
    has_side_effects: ClassVar[bool] = False
    """If so, a call that may have reached the upstream is not made again, unless the setting `restart` allows it."""
    choice_fields: ClassVar[tuple[str, ...]] = ()
    """The request fields that ask for several answers, as paths with dots."""
    optional_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that `request` adds. If the upstream refuses one by name, the call is made again without it."""
    takes_any_request: ClassVar[bool] = False
    """If so, only the upstream's owner knows what a request looks like."""
    chat: ClassVar[ChatTemplate] = ChatTemplate()
    json_lines: ClassVar[bool] = False
    """Whether the reply may be NDJSON instead of SSE."""
    names_its_ending: ClassVar[bool] = False
    """Whether the upstream gives its finishReason in our words, so that it is passed on as it is."""
    call_id_field: ClassVar[str | None] = None
    """The field in which a request names the tool calls of earlier steps."""
    quota_codes: ClassVar[tuple[str, ...]] = ()
    """The error codes that mean a used-up plan only when they come from this kind."""
    routes: ClassVar[tuple[Route, ...]] = ()
    """What a pass-through serves, below the base URL."""
    dialect: ClassVar[Dialect] = Dialect()
    generates: ClassVar[bool] = True
    prefill: ClassVar[Prefill | None] = None
    sequence_field: ClassVar[str] = ""
    """The field that numbers events, if a run that outlives its connection can be streamed again from `replay_path`."""
    echo_options: ClassVar[tuple[str, ...]] = ()
    """The request fields that make a server repeat the prompt."""
    echo_signs: ClassVar[tuple[bytes, ...]] = ()
    usage_signs: ClassVar[tuple[bytes, ...]] = ()
    naming_signs: ClassVar[tuple[bytes, ...]] = ()
    """Only an event that holds one of these is given to `without_echo`, `is_only_usage` or `with_message_id`."""
    after_output: ClassVar[re.Pattern[bytes] | None] = None
    """Finds the first of a stream's last events, none of which has output. A busy worker reads those later."""
    piece_decoder: ClassVar[msgspec.json.Decoder[Any]] = msgspec.json.Decoder()
    """Turns a payload into what `read_piece` gets. One that it refuses goes to `read`."""

    @classmethod
    def base_path(cls, path: str) -> str:
        """Completes a URL that does not end in the endpoint. `path` has no trailing slash."""
        return path if path.endswith("/v1") else path + "/v1"

    @classmethod
    def headers(cls, task_id: str, job: Job) -> dict[str, str]:
        return {}

    @classmethod
    @abstractmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        """`written_endpoint` is what `endpoint_path` found. Only the top level of `body` may be changed."""

    @classmethod
    def pass_on(cls, upstream: Upstream, body: dict[str, Any], call: Call, written_endpoint: str) -> RequestParts:
        """Like `request`, for a pass-through."""
        return RequestParts(call.path, body)

    @classmethod
    def with_system(cls, body: dict[str, Any], text: str) -> dict[str, Any]:
        """Returns the request with this system prompt and no other, if the kind has a place for one."""
        return replace_system(body, text, cls.chat) if cls.chat.takes_system else body

    @classmethod
    def replay_path(cls, stop_path: str) -> str:
        raise NotImplementedError

    @classmethod
    def without_echo(cls, event: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
        """Returns what the holder of a token may see of an event. The operator has set the fields in `hidden`."""
        return event

    @classmethod
    def is_only_usage(cls, event: dict[str, Any]) -> bool:
        return False

    @classmethod
    def message_id_for(cls, body: dict[str, Any], task_id: str) -> str:
        return task_id

    @classmethod
    def with_message_id(cls, event: dict[str, Any], message_id: str) -> dict[str, Any]:
        """Returns the event with the id, if the client needs one there and the upstream has given none."""
        return event

    @classmethod
    def call_ids_in(cls, request: bytes) -> list[str]:
        if not cls.call_id_field:
            return []
        return [found.decode() for found in re.findall(rb'"%b":"([^"]*)"' % cls.call_id_field.encode(), request)]

    def __init__(
        self, upstream: Upstream, max_event_bytes: int, listener: AnswerListener, used_call_ids: Iterable[str] = ()
    ) -> None:
        super().__init__(listener, used_call_ids)
        self.upstream = upstream
        self.cause = Cause()
        self.url = upstream.url
        """Of the call whose reply this is."""
        self.has_reply = False
        """The upstream has answered with a 2xx."""
        self._limit = max_event_bytes
        self._parser: SseParser | JsonLines | None = None
        self._leftover = Leftover(max_event_bytes)
        self._repairer: JsonRepairer | None = None
        self._at_end = self._truncated = False
        self.summary_is_stale = False
        """A provider sets this when a stopped task should have what `update_summary` would now give."""
        self._bytes_read = self._bytes_summed_up = 0
        self.text_events: tuple[str, ...] = ("error",)
        """A provider may add the name of an event whose data is text even where it looks like JSON."""
        self.setup()

    def setup(self) -> None:
        """Sets the provider's own state."""

    def begin_with(self, text: str) -> None:
        """The reply goes on from this text, which the next turn and the offsets of citations have to count."""

    def read_piece(self, name: str, piece: Any) -> bool:
        """A quicker way through the events that hold only text. Returns False to leave the event to `read`."""
        self._read_json(name, piece)
        return True

    def read_at_once(self, events: bytes) -> bool:
        """A quicker way still, for whole SSE events that all hold only text. Returns False if it has read none."""
        return False

    @abstractmethod
    def read(self, name: str, payload: Any) -> None:
        """Gets an event's SSE name and JSON. Raises Failure for an error, and keeps what it does not know as data."""

    def read_text(self, name: str, text: str) -> None:
        """Gets the data that is not JSON. Skipping a broken object could leave a hole in the answer."""
        if text.startswith("{"):
            raise malformed("an event that is not valid JSON")

    def read_done(self) -> None:
        """Called for `[DONE]`, which only some kinds count as a sign of completion."""

    def read_whole(self, document: Any) -> None:
        """Gets the reply of a server that did not stream."""
        self.read("message", document)

    def body_ended(self) -> None:
        """Called if the body ended in good order."""

    def release_held(self) -> None:
        """Adds the events that were waiting for more of the reply."""

    def update_summary(self) -> None:
        """Brings `provider_data` up to date, after a failure too. It must not raise."""

    def close(self) -> None:
        """Called last, however the reply ended."""
        self.finished = True
        with suppress(Failure, *_WRONG_SHAPE):
            self.release_held()
        self.update_summary()

    def feed(self, data: bytes) -> bool:
        """Returns whether the reply is finished. Raises nothing but Failure."""
        self._bytes_read += len(data)
        if (parser := self._parser) is None:
            if not (data := data.lstrip(BLANK)):
                return False
            parser = self._parser = splitter(data[:1], self.json_lines, self._limit, self._leftover)
        elif (
            type(parser) is SseParser
            and data.endswith(b"}\n\n")
            and len(data) < self._limit
            and parser.is_between_events()
            and self.read_at_once(data)
        ):
            return False
        decode = self.piece_decoder.decode
        try:
            for name, text, _ in parser.feed(data):
                if name in self.text_events:
                    self._read_text_event(name, text)
                else:
                    try:
                        piece = decode(text)
                    except msgspec.DecodeError:
                        piece = _NO_PIECE
                    if piece is _NO_PIECE or not self.read_piece(name, piece):
                        self._read_payload(name, text)
                if self.finished:
                    break
        except EventTooLarge as error:
            message = f"The upstream sent too much at once: {error} (max_event_bytes)."
            raise Failure("event_too_large", message) from None
        except _WRONG_SHAPE:
            raise self._wrong_format() from None
        if self.summary_is_stale:
            self._update_summary_if_cheap()
        if len(self.events) > 1:
            self.join_pieces()
        return self.finished

    def _update_summary_if_cheap(self) -> None:
        """A summary goes over the whole answer, so making one for each event would take quadratic time."""
        if self._bytes_summed_up <= (1 << 20) + 4 * self._bytes_read:
            self._bytes_summed_up += self._bytes_read
            self.summary_is_stale = False
            self.update_summary()

    def _read_text_event(self, name: str, text: str) -> None:
        if name == "error":
            raise from_stream(text)
        self.read_done() if text == "[DONE]" else self.add_text(text)

    def _wrong_format(self) -> Failure:
        return malformed(f"an event that is not in the {self.upstream.kind} format")

    def _read_payload(self, name: str, text: str) -> None:
        if text.strip() == "[DONE]":
            return self.read_done()
        try:
            payload = msgspec.json.decode(text)
        except msgspec.DecodeError:
            self._repairer = self._repairer or JsonRepairer()
            try:
                payload = msgspec.json.decode(self._repairer.repair(text))
            except ValueError:
                self._truncated = self._at_end and text.startswith(("{", "["))
                return None if self._truncated else self.read_text(name, text)
        return self._read_json(name, payload)

    def _read_json(self, name: str, payload: Any) -> None:
        if type(payload) is dict or self.takes_any_request:
            self.read(name, payload)

    def end(self, orderly: bool) -> Done:
        """Called once `finished` or the body is over. Raises Failure without the provider's sign of completion."""
        if orderly and not self.finished:
            self._at_end = True
            self.feed(b"\n\n")  # Some servers leave out the last blank line.
        self._read_leftover(orderly)
        try:
            self.release_held()
            if orderly and not self._truncated:
                self.body_ended()
        except _WRONG_SHAPE:
            raise self._wrong_format() from None
        if not self.complete:
            raise cut_short()
        return judge(self, self.cause, in_our_words=self.names_its_ending)

    def _read_leftover(self, orderly: bool) -> None:
        text = "\n".join(self._leftover.lines).strip()
        if text.startswith("<") and not self.complete:
            raise malformed(f"{html_page(text)} instead of a stream")
        try:
            document = msgspec.json.decode(JsonRepairer().repair(text)) if text else None
        except ValueError, RecursionError:
            document, self._truncated = None, True
        if isinstance(document, dict) and document.get("error"):
            raise from_stream(document)
        if document is None or self.complete or not orderly:
            return
        with suppress(*_WRONG_SHAPE):
            self.read_whole(document)
            self.body_ended()
        if not self.complete:
            said = from_stream(document).message if isinstance(document, dict) and "message" in document else ""
            message = f"The upstream sent plain JSON instead of a stream. Check its url and kind. {said}"
            raise Failure("upstream_malformed", message.strip())
