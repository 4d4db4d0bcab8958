"""Anthropic's Messages API."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Delta, Reasoning, Usage
from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate, message_roles
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Dialect, Route
from tokentee_core.store.records import Job
from tokentee_workers.failure import cannot_go_on, from_stream
from tokentee_workers.providers.base.ending import UNFINISHED, UNKNOWN, Cause
from tokentee_workers.providers.base.prefill import Prefill
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import cost_of, count_in, parsed, text_in, value_in, without

_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("pause_turn", "compaction"), "paused"),
    **dict.fromkeys(("schema_enforcement_failed", "server_timeout"), UNFINISHED),
    "tool_use": "tool_calls",
    "refusal": "refusal",
}
_ONLY_FOR_NEXT_TURN = ("encrypted_content", "signature")


class _PieceDelta(Struct, gc=False):
    type: str = ""
    text: Any = None
    thinking: Any = None


class _Piece(Struct, gc=False):
    index: int = 0
    delta: _PieceDelta | None = None


class _Block(Struct):
    """A block is gathered for the next turn, which must repeat the blocks as they were."""

    fields: dict[str, Any]
    pieces: list[str] = []
    is_incomplete: bool = False
    """Anthropic refuses such a block in the next turn."""

    def whole(self) -> dict[str, Any]:
        kind, text = self.fields.get("type"), "".join(self.pieces)
        if kind in ("text", "thinking"):
            return self.fields | {kind: text_in(self.fields.get(kind)) + text}
        return self.fields | ({"input": value} if isinstance(value := parsed(text), dict) else {})


class _Prefill(Prefill):
    ends_text = re.compile(rb'"type": ?"content_block_stop"')

    def fits(self, body: dict[str, Any]) -> bool:
        """With thinking on, an answer that starts with text is refused."""
        return value_in(body, "thinking", "type") in (None, "disabled") and super().fits(body)

    def text_of(self, event: dict[str, Any]) -> str:
        return text_in(value_in(event, "delta", "text") or value_in(event, "content_block", "text"))

    def as_sequel(self, event: dict[str, Any], text: str) -> dict[str, Any] | None:
        """The client has the message and its first block open."""
        if event.get("index") == 0 and value_in(event, "content_block", "type") not in (None, "text"):
            raise cannot_go_on()
        if event.get("type") == "message_start" or (event.get("index") == 0 and "content_block" in event):
            return None
        return event | {"delta": event["delta"] | {"text": text}} if value_in(event, "delta", "text") else event


class Anthropic(Provider):
    example_url = "https://api.anthropic.com"
    endpoint_path = re.compile(r"/messages$")
    key_header = "x-api-key"
    # Anthropic refuses a request without max_tokens.
    chat = ChatTemplate(
        request={"model": "$model", "max_tokens": 4096, "system": "$system", "messages": "$messages"},
        roles=message_roles("user", "assistant"),
    )
    call_id_field = "tool_use_id"
    prefill = _Prefill()
    after_output = re.compile(rb"(?m)^event: message_delta$")
    routes = (
        Route("POST", "/messages", "anthropic"),
        Route("POST", "/messages/count_tokens", "anthropic", "look_up"),
        Route("GET", "/models", "anthropic", "look_up"),
        Route("GET", "/models/{id}", "anthropic", "look_up"),
    )
    dialect = Dialect(
        error='{"type":"error","error":{"type":"api_error","code":$code,"message":$message}}',
        rate_limit_error='{"type":"error","error":{"type":"rate_limit_error","code":$code,"message":$message}}',
        error_event="event: error\ndata: $error\n\n",
        headers=("anthropic-version", "anthropic-beta"),
        query=("beta", "limit", "after_id", "before_id"),
    )
    piece_decoder = msgspec.json.Decoder(_Piece)

    @classmethod
    def headers(cls, task_id: str, job: Job) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"}

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        return RequestParts("/messages", body | {"stream": True})

    def setup(self) -> None:
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._counts: dict[str, Any] = {}
        self._length = 0
        """Of the text in the blocks that have stopped."""

    def begin_with(self, text: str) -> None:
        self._blocks.append(_Block({"type": "text", "text": text.rstrip()}))
        self._length = len(text.rstrip())

    def read_piece(self, name: str, piece: _Piece) -> bool:
        delta = piece.delta
        if delta is None or delta.type not in ("text_delta", "thinking_delta"):
            return False
        self._say(piece.index, text_in(delta.text), text_in(delta.thinking))
        return True

    def read(self, name: str, event: dict[str, Any]) -> None:
        kind, index = event.get("type") or name, event.get("index", 0)
        if kind == "error" or (event.get("error") and not event.get("type")):
            raise from_stream({"error": event.get("error")})
        if kind == "content_block_delta":
            self._read_delta(index, event["delta"])
        elif kind == "message_start":
            self._message(event["message"])
        elif kind == "content_block_start":
            self._start(index, event["content_block"])
        elif kind == "content_block_stop":
            self._stop(index, is_incomplete=bool(event.get("incomplete")))
        elif kind == "message_delta":
            self._progress(event.get("delta") or {}, event.get("usage"))
            if value_in(event, "context_management", "applied_edits"):
                self.add_data("context_management", event["context_management"])
            self.keep_unknown(event, ("delta", "usage", "context_management"))
        elif kind == "message_stop":
            self.completed()
            self.finished = True
        elif kind != "ping":
            self.add_data(kind, without(event, ["type"]))

    def read_whole(self, document: Any) -> None:
        self._message(document)
        if document["stop_reason"]:
            self.completed()

    def release_held(self) -> None:
        for index in list(self._open):
            self._stop(index)

    def update_summary(self) -> None:
        # An answer of nothing but text can be rebuilt from that text.
        if any(block.fields.get("type") != "text" or block.fields.get("citations") for block in self._blocks):
            self.set_provider_data(content=[block.whole() for block in self._blocks if not block.is_incomplete])

    def _block_at(self, index: int) -> _Block:
        if index not in self._open:
            self._start(index, {"type": "text"})
        return self._open[index]

    def _say(self, index: int, text: str, thinking: str) -> None:
        if text or thinking:
            (self._open.get(index) or self._block_at(index)).pieces.append(text or thinking)
            self.events.append(Delta(text) if text else Reasoning(thinking))

    def _read_delta(self, index: int, delta: dict[str, Any]) -> None:
        block = self._block_at(index)
        if "text" in delta or "thinking" in delta:
            self._say(index, text_in(delta.get("text")), text_in(delta.get("thinking")))
        elif "partial_json" in delta:
            block.pieces.append(text_in(delta["partial_json"]))
            if id(block) in self.calls:
                self.call_tool(id(block), arguments=block.pieces[-1])
        elif "signature" in delta:
            block.fields["signature"] = text_in(block.fields.get("signature")) + delta["signature"]
            self.summary_is_stale = True
        elif "citation" in delta:
            block.fields["citations"] = citations = block.fields.get("citations") or []
            citations.append({**delta["citation"]})
        elif block.fields["type"] == "compaction":
            block.fields |= {name: value for name, value in without(delta, ["type"]).items() if value is not None}
        else:
            self.add_data(delta.get("type"), without(delta, ["type"]))

    def _message(self, message: dict[str, Any]) -> None:
        self.set_provider_data(messageId=text_in(message.get("id")))
        self.set_model(message.get("model"))
        for index, block in enumerate(message.get("content") or ()):
            self._start(index, dict(block))
            self._stop(index)
        self._progress(message, message.get("usage"))

    def _start(self, index: int, fields: dict[str, Any]) -> None:
        self._stop(index)  # Some servers give every block the same index.
        kind, block = text_in(fields["type"]), _Block(fields)
        self._open[index] = block
        self._blocks.append(block)
        if kind == "text":
            self.add_text(fields.get("text"))
        elif kind == "thinking":
            self.add_reasoning(fields.get("thinking"))
        elif kind == "tool_use":
            self.call_tool(id(block), fields.get("id"), fields.get("name"))
            fields["id"] = self.calls[id(block)].call_id
        elif kind.endswith("_tool_result"):
            self._finish_run(fields)
        elif kind == "fallback":
            self.set_model(value_in(fields, "to", "model"))
        self.summary_is_stale |= kind == "redacted_thinking"

    def _stop(self, index: int, *, is_incomplete: bool = False) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        fields, kind = block.whole(), text_in(block.fields["type"])
        if kind == "text":
            start, self._length = self._length, self._length + len(fields["text"])
            for citation in fields.get("citations") or ():
                title, url = citation.get("title") or citation.get("document_title"), citation.get("url")
                self.add_source(title, url or citation.get("source"), citation.get("cited_text"), start, self._length)
        elif kind == "tool_use":
            if not self.calls[id(block)].arguments:
                self.call_tool(id(block), arguments=fields.get("input") or None)
        elif kind.endswith("_tool_use"):
            self.run_tool(fields.get("id"), fields.get("id"), fields.get("name"), fields.get("input"))
        elif not kind.endswith(("thinking", "_tool_result")):
            self.add_data(kind, without(fields, _ONLY_FOR_NEXT_TURN))
            self.summary_is_stale = True
        block.is_incomplete = is_incomplete

    def _finish_run(self, fields: dict[str, Any]) -> None:
        for index, block in list(self._open.items()):
            if block.fields.get("id") == fields.get("tool_use_id") and block.fields is not fields:
                self._stop(index)
        use_id, content = fields.get("tool_use_id"), fields.get("content")
        if isinstance(content, list):
            content = [without(each, _ONLY_FOR_NEXT_TURN) for each in content]
        error = value_in(content, "error_code") or (fields.get("is_error") and (content or "It failed."))
        self.run_tool(use_id, use_id, fields["type"].removesuffix("_tool_result"), None, content, error)

    def _progress(self, fields: dict[str, Any], usage: Any) -> None:
        if reason := text_in(fields.get("stop_reason")):
            details = fields.get("stop_details") or {}
            self.finish_reason = _REASONS.get(reason, UNKNOWN)
            self.cause = Cause(reason, text_in(details.get("explanation")), text_in(details.get("category")))
            self.set_provider_data(stopDetails=len(details) > 1 and details, stopSequence=fields.get("stop_sequence"))
        self.set_provider_data(container=fields.get("container"))
        if usage:
            # Counts are cumulative, and one that is left out has not changed.
            self._counts |= {name: value for name, value in usage.items() if value is not None}
            self.set_usage(_usage(self._counts))


def _usage(counts: dict[str, Any]) -> Usage:
    """The counts at the top leave out compaction and advisors, which only `iterations` has."""

    def total(name: str) -> int:
        return max(count_in(counts, name), sum(count_in(each, name) for each in counts.get("iterations") or ()))

    cached, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    thinking = count_in(counts, "output_tokens_details", "thinking_tokens")
    sent = total("input_tokens") + cached + written
    return usage_of(sent, total("output_tokens"), thinking, cached, written, cost_of(counts))
