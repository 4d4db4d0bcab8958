"""Ollama's native API: /api/chat and /api/generate."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Delta, Reasoning
from tokentee.usage import usage_of
from tokentee_core.config.overrides import remove
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Dialect, Route
from tokentee_workers.failure import from_stream
from tokentee_workers.providers.base.ending import UNKNOWN, Cause
from tokentee_workers.providers.base.files import inline_file
from tokentee_workers.providers.base.prefill import Prefill
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import count_in, text_in, value_in, without

# A request without a prompt only loads or unloads the model.
_REASONS = {"": "stop", "stop": "stop", "length": "length", "load": "stop", "unload": "stop"}


class _PieceMessage(Struct, gc=False, forbid_unknown_fields=True):
    role: str = ""
    content: str = ""
    thinking: str = ""


class _Piece(Struct, gc=False, forbid_unknown_fields=True):
    message: _PieceMessage | None = None
    response: str = ""
    thinking: str = ""
    done: bool = False
    model: str | None = None
    created_at: msgspec.Raw = msgspec.Raw()


class _Prefill(Prefill):
    ends_text = re.compile(rb'"done": ?true')

    def text_of(self, event: dict[str, Any]) -> str:
        return text_in(value_in(event, "message", "content"))

    def as_sequel(self, event: dict[str, Any], text: str) -> dict[str, Any]:
        return event | {"message": event["message"] | {"content": text}} if self.text_of(event) else event


class Ollama(Provider):
    example_url = "http://localhost:11434"
    endpoint_path = re.compile(r"/api/(chat|generate)$")
    json_lines = True
    prefill = _Prefill()
    call_id_field = "tool_call_id"
    routes = (
        *(Route("POST", path, "ollama", streams=True) for path in ("/api/chat", "/api/generate")),
        *(Route("POST", path, "ollama", "look_up") for path in ("/api/embed", "/api/embeddings")),
        *(Route("GET", path, "ollama", "look_up") for path in ("/api/tags", "/api/version")),
    )
    dialect = Dialect(error='{"error":$message,"code":$code}', stream_type="application/x-ndjson")
    echo_options = ("_debug_render_only",)
    echo_signs = (b'"context"',)
    piece_decoder = msgspec.json.Decoder(_Piece)

    @classmethod
    def base_path(cls, path: str) -> str:
        return path.removesuffix("/v1").removesuffix("/api")

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        return RequestParts("/api/generate" if "prompt" in body else "/api/chat", body | {"stream": True})

    @classmethod
    def with_system(cls, body: dict[str, Any], text: str) -> dict[str, Any]:
        """/api/generate has a field for it, which `raw` or a `template` would get round. /api/chat ignores that."""
        return super().with_system(remove(body, ["raw", "template"]), text) | {"system": text}

    @classmethod
    def without_echo(cls, event: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
        """`context` is the whole prompt as token ids."""
        return without(event, ["context"]) if {"system", "template", "prompt"} & {*hidden} else event

    def setup(self) -> None:
        self._logprobs: list[Any] = []

    def read_piece(self, name: str, piece: _Piece) -> bool:
        if piece.done or piece.model != self.model:
            return False
        message = piece.message
        if thought := message.thinking if message else piece.thinking:
            self.events.append(Reasoning(thought))
        if text := message.content if message else piece.response:
            self.events.append(Delta(text))
        return True

    def read(self, name: str, line: dict[str, Any]) -> None:
        message = line.get("message") or {}
        self.set_model(line.get("model"))
        self.add_reasoning(message.get("thinking") or line.get("thinking"))
        self.add_text(message.get("content") or line.get("response"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.call_tool(len(self.calls), call.get("id"), function.get("name"), function.get("arguments"))
        for image in filter(None, [line.get("image"), *(message.get("images") or ())]):
            self.events.append(inline_file(image, "image/png"))
        if line.get("total"):
            self.add_data("progress", {"completed": count_in(line, "completed"), "total": count_in(line, "total")})
        for field, value in without(message, ("role", "content", "thinking", "tool_calls", "images")).items():
            if value:
                self.add_data(field, value)
        self._logprobs += line.get("logprobs") or ()
        if line.get("error"):
            raise from_stream({"error": line["error"]})
        self.keep_unknown(line, ("message", "context", "logprobs"))
        if line.get("done") is True:
            self._done(line)

    def _done(self, line: dict[str, Any]) -> None:
        self.set_usage(usage_of(count_in(line, "prompt_eval_count"), count_in(line, "eval_count")))
        self.finished, self.cause = True, Cause(text_in(line.get("done_reason")))
        self.set_provider_data(context=line.get("context"), logprobs=self._logprobs)
        self.completed(_REASONS.get(self.cause.reason, UNKNOWN))
