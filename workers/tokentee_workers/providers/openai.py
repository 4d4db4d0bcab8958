"""OpenAI's Chat Completions, and the servers that copy it."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Data, Delta, Reasoning, Usage
from tokentee.usage import usage_of
from tokentee_core.config.overrides import remove
from tokentee_core.config.upstream import Upstream
from tokentee_core.entries import REFUSAL
from tokentee_core.passthrough import Call, Dialect
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base import openai_routes
from tokentee_workers.providers.base.call_splitter import CallSplitter
from tokentee_workers.providers.base.ending import UNFINISHED, UNKNOWN, Cause
from tokentee_workers.providers.base.files import Audio, inline_file, linked_file
from tokentee_workers.providers.base.framing import as_json_array
from tokentee_workers.providers.base.prefill import Prefill, first_in
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import cost_of, count_in, json_text, text_in, value_in, without

_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
    "content_filter": "content_filter",
    "refusal": "refusal",
}
_FAILED = ("error", "abort", "insufficient_system_resource")
# These are read by name, or say nothing about the answer.
_OF_CHUNK = {"choices", "usage", "error", "message", "x_groq", "citations", "search_results", "timings"}
_OF_CHUNK |= {"prompt_filter_results", "prompt_token_ids", "latency_checkpoint"}
_OF_CHOICE = {"delta", "message", "error", "logprobs", "token_ids", "content_filter_results", "content_filter_offsets"}
_OF_DELTA = {"role", "index", "channel", "token_id", "content", "reasoning_content", "reasoning", "reasoning_details"}


class _PieceDelta(Struct, gc=False, forbid_unknown_fields=True):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    role: str | None = None
    channel: str | None = None
    refusal: None = None
    tool_calls: None = None
    function_call: None = None


class _PieceChoice(Struct, gc=False, forbid_unknown_fields=True):
    delta: _PieceDelta
    index: int | None = 0
    finish_reason: None = None
    native_finish_reason: None = None
    stop_reason: None = None
    logprobs: None = None
    token_ids: None = None
    content_filter_results: msgspec.Raw = msgspec.Raw()


class _Piece(Struct, gc=False, forbid_unknown_fields=True):
    """A chunk that is sure to hold nothing but text, as the common servers write it."""

    choices: tuple[_PieceChoice]
    model: str | None = None
    usage: None = None
    id: msgspec.Raw = msgspec.Raw()
    object: msgspec.Raw = msgspec.Raw()
    created: msgspec.Raw = msgspec.Raw()
    system_fingerprint: msgspec.Raw = msgspec.Raw()
    service_tier: msgspec.Raw = msgspec.Raw()
    obfuscation: msgspec.Raw = msgspec.Raw()
    provider: msgspec.Raw = msgspec.Raw()
    p: msgspec.Raw = msgspec.Raw()


_decode_pieces = msgspec.json.Decoder(list[_Piece]).decode


class _Options(Struct):
    include_usage: bool = True


class _Prefill(Prefill):
    methods = ("prefill", "continue_final_message", "prefix", "partial")
    ends_text = re.compile(rb'"finish_reason": ?"(?!null"|")')

    def request(self, body: dict[str, Any], text: str, tokens: int, method: str) -> dict[str, Any]:
        body = super().request(body, text, tokens, method)
        if method == "continue_final_message":
            body |= {method: True, "add_generation_prompt": False}
        elif method != "prefill":
            body["messages"][-1][method] = True
        return body

    def text_of(self, event: dict[str, Any]) -> str:
        return text_in(value_in(first_in(event, "choices"), "delta", "content"))

    def as_sequel(self, event: dict[str, Any], text: str) -> dict[str, Any]:
        """The SDKs' helpers join the role like any other text, so it must not come twice."""
        if isinstance(delta := value_in(first_in(event, "choices"), "delta"), dict):
            delta.pop("role", None)
            delta |= {"content": text} if self.text_of(event) else {}
        return event


class ChatCompletions(Provider):
    example_url = "https://api.openai.com/v1"
    endpoint_path = re.compile(r"/chat/completions$")
    options_type = _Options
    choice_fields = ("n", "extra_body.n")
    # Mistral has been reported to refuse the first. Some models need the second back, and other servers refuse it.
    optional_fields = ("stream_options", "reasoning_content")
    routes = openai_routes.ROUTES
    dialect = Dialect(headers=openai_routes.HEADERS)
    echo_options = ("echo", "prompt_logprobs", "return_token_ids", "return_prompt_text", "verbose", "debug")
    usage_signs = (b'"choices":[]', b'"choices": []')
    call_id_field = "tool_call_id"
    prefill = _Prefill()
    after_output = re.compile(rb'"delta": ?\{(?:"content": ?(?:""|null))?\}[^\n]{0,40}"finish_reason": ?"(?!null"|")')
    piece_decoder = msgspec.json.Decoder(_Piece)

    @classmethod
    def base_path(cls, path: str) -> str:
        return path or "/v1"

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        body["stream"] = True
        if msgspec.convert(upstream.options, _Options).include_usage:
            options = body.get("stream_options")
            body["stream_options"] = (options if isinstance(options, dict) else {}) | {"include_usage": True}
        else:
            body.pop("stream_options", None)
        return RequestParts("/chat/completions", body)

    @classmethod
    def pass_on(cls, upstream: Upstream, body: dict[str, Any], call: Call, written_endpoint: str) -> RequestParts:
        options = body.get("stream_options") or {}
        lacks_usage = call.streams and isinstance(options, dict) and not options.get("include_usage")
        if adds_usage := lacks_usage and msgspec.convert(upstream.options, _Options).include_usage:
            body["stream_options"] = options | {"include_usage": True}
        return RequestParts(call.path, body, adds_usage=adds_usage)

    @classmethod
    def with_system(cls, body: dict[str, Any], text: str) -> dict[str, Any]:
        """OpenRouter takes a `prompt` in place of messages."""
        return super().with_system(remove(body, ["prompt"]), text)

    @classmethod
    def is_only_usage(cls, event: dict[str, Any]) -> bool:
        """A client that has not asked for it takes `choices[0]` of every chunk."""
        return event.get("choices") == [] and bool(event.get("usage")) and not event.get("error")

    def setup(self) -> None:
        self._refused = False
        self._splitter, self._audio = CallSplitter(self), Audio()
        self._extra_content: dict[str, Any] = {}
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        self._logprobs: list[Any] = []
        self._listed_urls: set[str] = set()
        self._beside_text: dict[str, Any] = {}

    def read_piece(self, name: str, piece: _Piece) -> bool:
        (choice,) = piece.choices
        if choice.index or self.complete:
            return False
        if piece.model != self.model:
            self.set_model(piece.model)
        delta = choice.delta
        if thought := delta.reasoning_content or delta.reasoning:
            self.events.append(Reasoning(thought))
        if delta.content:
            self.events.append(Delta(delta.content))
        return True

    def read_at_once(self, events: bytes) -> bool:
        if self.complete or not events.startswith(b"data: "):
            return False
        try:
            pieces = _decode_pieces(as_json_array(events))
        except msgspec.DecodeError, UnicodeError, RecursionError:
            return False
        texts = [
            delta.content
            for piece in pieces
            if piece.model == self.model
            and not (choice := piece.choices[0]).index
            and (delta := choice.delta).content
            and not (delta.reasoning_content or delta.reasoning)
        ]
        if is_read := len(texts) == len(pieces):
            self.events.append(Delta("".join(texts)))
        return is_read

    def read(self, name: str, chunk: dict[str, Any]) -> None:
        groq = chunk.get("x_groq") or {}
        self.set_model(chunk.get("model"))
        if usage := chunk.get("usage") or groq.get("usage"):
            self.set_usage(_usage(usage))
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._read_choice(choice, chunk.get("error"))
        if chunk.get("citations") or chunk.get("search_results"):
            self._list_sources(chunk.get("citations") or [], chunk.get("search_results") or [])
        if error := chunk.get("error") or groq.get("error"):
            raise from_stream({"error": error})
        if isinstance(chunk.get("message"), str) and chunk.get("choices") is None:
            raise from_stream(chunk)  # This is an error with its fields at the top.
        self.keep_unknown(chunk, _OF_CHUNK)

    def read_done(self) -> None:
        self.completed("refusal" if self._refused else None)
        self.finished = True

    def read_whole(self, document: Any) -> None:
        for choice in document["choices"]:
            choice["delta"] = choice["message"]
        self.read("message", document)
        if document["choices"]:
            self.read_done()

    def release_held(self) -> None:
        self.events += self._audio.take()

    def update_summary(self) -> None:
        details = [detail | ({_text_field(detail): "".join(text)} if text else {}) for detail, text in self._details]
        extra_content = dict(self._extra_content)
        self.set_provider_data(reasoningDetails=details, extraContent=extra_content, logprobs=list(self._logprobs))

    def _read_choice(self, choice: dict[str, Any], chunk_error: Any) -> None:
        if delta := choice.get("delta"):
            self._read_delta(delta)
        self._logprobs += value_in(choice, "logprobs", "content") or ()
        self.keep_unknown(choice, _OF_CHOICE)
        reason = text_in(choice.get("finish_reason"))
        if error := choice.get("error") or (reason and chunk_error):
            raise from_stream({"error": error})
        if reason and reason != "null":
            self._finish(reason, text_in(choice.get("native_finish_reason")) or reason)

    def _read_delta(self, delta: dict[str, Any]) -> None:
        content, thought = delta.get("content"), delta.get("reasoning_content") or delta.get("reasoning")
        if content or thought or delta.get("tool_calls"):
            self.reopen()
        self.add_reasoning(thought)
        self._reasoning_details(delta.get("reasoning_details") or (), bool(thought))
        self.add_text(content)
        for part in () if isinstance(content, str) else content or ():
            self._read_part(part)
        for field, value in without(delta, _OF_DELTA).items():
            # A label that comes with every token would cut the text into as many parts.
            if value and not ((content or thought) and self._beside_text.get(field) == value):
                self._read_non_text(field, value)

    def _read_part(self, part: dict[str, Any]) -> None:
        """Mistral may send `content` as a list of parts."""
        kind = part.get("type")
        if "text" in part or "thinking" in part:
            self.add_text(part.get("text"))
            for thought in part.get("thinking") or ():
                self.add_reasoning(thought if isinstance(thought, str) else thought.get("text"))
        elif kind in ("image_url", "document_url"):
            self.events.append(linked_file(value_in(part, kind, "url") or part[kind]))
        elif kind == "tool_reference":
            self.add_source(part.get("title"), part.get("url"), part.get("description"))
        else:
            self.add_data(kind, part)

    def _reasoning_details(self, details: Any, already_shown: bool) -> None:
        """OpenRouter wants these back, with the pieces of each joined."""
        for detail in details:
            text = detail.get(_text_field(detail))
            last = self._details[-1][0] if self._details else None
            if last is None or "data" in detail or any(last.get(key) != detail.get(key) for key in ("type", "index")):
                self._details.append(({}, []))
            joined, pieces = self._details[-1]
            joined.update({key: value for key, value in detail.items() if value or key not in joined})
            if text and isinstance(text, str):
                pieces.append(text)
            if not already_shown:
                self.add_reasoning(text)
            if detail.get("signature") or detail.get("data"):
                self.summary_is_stale = True

    def _read_non_text(self, field: str, value: Any) -> None:
        if field == "refusal":
            if not self._refused:  # OpenAI's SDKs must be told before the text comes.
                self.events.append(Data(REFUSAL))
            self._refused = True
            self.add_text(value)
        elif field in ("tool_calls", "function_call"):
            self._read_calls(value if field == "tool_calls" else [{"function": value}])
        elif field == "audio":
            self.add_text(value.get("transcript"))
            self.events += self._audio.add(value.get("data") or "")
            self.set_provider_data(audioId=value.get("id"))
        elif read := {"annotations": self._annotate, "images": self._add_image, "executed_tools": self._run}.get(field):
            for item in value:
                read(item)
        else:
            self._beside_text[field] = value
            self.add_data(field, value)

    def _read_calls(self, pieces: list[dict[str, Any]]) -> None:
        named = set()
        for piece in pieces:
            tool, index = piece.get("function") or piece.get("custom") or {}, piece.get("index")
            name, arguments = text_in(tool.get("name")), json_text(tool.get("arguments", tool.get("input")))
            kind = "custom" if piece.get("custom") else None
            call = self._splitter.add(index, text_in(piece.get("id")), name, arguments, kind, is_new=index in named)
            if name:
                named.add(index)
            if call and (extra := piece.get("extra_content")):  # Gemini's compatible API puts a signature here.
                self._extra_content[call.call_id] = extra
                self.summary_is_stale = True

    def _annotate(self, annotation: dict[str, Any]) -> None:
        if not (cited := annotation.get("url_citation")):
            self.add_data("annotation", annotation)
        elif (end := count_in(cited, "end_index")) or cited.get("url") not in self._listed_urls:
            self.add_source(
                cited.get("title"), cited.get("url"), cited.get("content"), count_in(cited, "start_index"), end
            )

    def _add_image(self, image: Any) -> None:
        if url := value_in(image, "image_url", "url") or value_in(image, "url"):
            self.events.append(linked_file(url))
        else:
            self.add_data("images", [image])

    def _run(self, tool: dict[str, Any]) -> None:
        """Groq sends a tool that it runs itself twice, the second time with its output."""
        key, output = tool.get("index"), tool.get("output")
        if output is None:
            if key in self.runs and self.runs[key].is_finished:
                del self.runs[key]
            return self.run_tool(key, None, tool.get("name") or tool.get("type"), tool.get("arguments"))
        self.run_tool(key, None, tool.get("name") or tool.get("type"), tool.get("arguments"), output)
        self._list_sources([], value_in(tool, "search_results", "results") or tool.get("browser_results") or [])
        self.events += [
            inline_file(made["png"], "image/png") for made in tool.get("code_results") or () if made.get("png")
        ]
        return None

    def _list_sources(self, cited: list[Any], found: list[dict[str, Any]]) -> None:
        """Perplexity repeats both lists on every chunk, and its text refers to `cited` by number."""
        by_url = {result.get("url"): result for result in found}
        for entry in (*cited, *found):
            result = entry if isinstance(entry, dict) else by_url.get(entry) or {"url": entry}
            if (identity := text_in(result.get("url")) or repr(result)) not in self._listed_urls:
                self._listed_urls.add(identity)
                self.add_source(result.get("title"), result.get("url"), result.get("snippet") or result.get("content"))

    def _finish(self, reason: str, native_reason: str) -> None:
        self.cause = Cause(native_reason)
        if "malformed" in native_reason.lower():  # Gemini's reason, as OpenRouter and Google itself pass it on.
            self.completed(UNFINISHED)
        elif reason in _FAILED:
            message = f"The upstream gave up, with finish_reason {reason}."
            raise Failure("upstream_error", message, transient=True, upstream_code=native_reason)
        else:
            self.completed("refusal" if self._refused else _REASONS.get(reason.lower(), UNKNOWN))


def _usage(usage: dict[str, Any]) -> Usage:
    sent, details = count_in(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
    return usage_of(
        sent,
        # Where reasoning is left out of completion_tokens, the total still has it.
        max(count_in(usage, "completion_tokens"), count_in(usage, "total_tokens") - sent),
        count_in(usage, "completion_tokens_details", "reasoning_tokens"),
        count_in(details, "cached_tokens") or count_in(usage, "prompt_cache_hit_tokens"),
        count_in(details, "cache_write_tokens") or count_in(usage, "cache_creation_input_tokens"),
        cost_of(usage),
    )


def _text_field(detail: dict[str, Any]) -> str:
    return "summary" if detail.get("type") == "reasoning.summary" else "text"
