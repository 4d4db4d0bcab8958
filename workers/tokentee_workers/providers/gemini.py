"""Google's Gemini API, on its own and on Vertex AI."""

import re
from typing import Any

from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Call, Dialect, Route
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base.ending import UNFINISHED, UNKNOWN, Cause
from tokentee_workers.providers.base.files import UNKNOWN_TYPE, linked_file
from tokentee_workers.providers.base.prefill import Prefill, first_in
from tokentee_workers.providers.base.provider import Provider, RequestParts, segment
from tokentee_workers.providers.base.values import count_in, text_in, value_in, without

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE", "ESCALATION")
_UNFINISHED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_REASONS = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    **dict.fromkeys(_FILTERS, "content_filter"),
    **dict.fromkeys((*_UNFINISHED, "MISSING_THOUGHT_SIGNATURE", "CONTINUATION", "PUP_LIMITED_DISABLED"), UNFINISHED),
}
_OF_CANDIDATE = ("content", "citationMetadata", "groundingMetadata", "safetyRatings")
_LOOK_UPS = ("countTokens", "embedContent", "batchEmbedContents")
_VERSION = re.compile(r"/v\d+(alpha|beta)?\d*(/|$)")
_STEP = re.compile(r"""\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]|([^.\[\]]+)""")


class _Prefill(Prefill):
    history_field = "contents"
    ends_text = re.compile(rb'"finishReason": ?"')

    def with_start(self, messages: list[Any], text: str) -> list[Any]:
        return [*messages, {"role": "model", "parts": [{"text": text}]}]

    def text_of(self, event: dict[str, Any]) -> str:
        return "".join(part["text"] for part in self._text_parts(event))

    def as_sequel(self, event: dict[str, Any], text: str) -> dict[str, Any]:
        for part in self._text_parts(event):
            part["text"], text = text, ""
        return event

    def _text_parts(self, event: dict[str, Any]) -> list[dict[str, Any]]:
        parts = value_in(first_in(event, "candidates"), "content", "parts") or ()
        return [part for part in parts if text_in(value_in(part, "text")) and not part.get("thought")]


class Gemini(Provider):
    """It has no quicker way for text, since one of its chunks holds many tokens."""

    example_url = "https://generativelanguage.googleapis.com"
    endpoint_path = re.compile(r"/models/[^/]+:(streamGenerateContent|generateContent)$")
    key_header = "x-goog-api-key"
    prefill = _Prefill()
    choice_fields = ("generationConfig.candidateCount", "extra_body.candidateCount")
    chat = ChatTemplate(
        request={"model": "$model", "contents": "$messages", "systemInstruction": {"parts": [{"text": "$system"}]}},
        roles={
            "user": {"role": "user", "parts": [{"text": "$text"}]},
            "assistant": {"role": "model", "parts": [{"text": "$text"}]},
        },
    )
    routes = (
        Route("POST", "/models/{model}:streamGenerateContent", "gemini", streams=True),
        Route("POST", "/models/{model}:generateContent", "gemini"),
        *(Route("POST", f"/models/{{model}}:{name}", "gemini", "look_up") for name in _LOOK_UPS),
        Route("GET", "/models", "gemini", "look_up"),
        Route("GET", "/models/{id}", "gemini", "look_up"),
    )
    # Google's Python SDK takes a comment for JSON.
    dialect = Dialect(
        error='{"error":{"code":$status,"message":$message,"status":$code}}',
        rate_limit_error=(
            '{"error":{"code":429,"message":$message,"status":"RESOURCE_EXHAUSTED","details":[{"reason":$code}]}}'
        ),
        heartbeat="\n",
        query=("alt", "pageSize", "pageToken"),
    )

    @classmethod
    def base_path(cls, path: str) -> str:
        return path.removesuffix("/models") if _VERSION.search(path) else path + "/v1beta"

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        model = body.pop("model", None) or written_endpoint.rpartition(":")[0].removeprefix("/")
        if not model:
            raise Failure("invalid_request", "Gemini needs request.model, or a model in the upstream's defaults.")
        model = segment("request.model", text_in(model).removeprefix("models/"))
        body.pop("stream", None)  # The path selects streaming, and Gemini refuses fields that it does not know.
        return RequestParts(f"/models/{model}:streamGenerateContent?alt=sse", body)

    @classmethod
    def pass_on(cls, upstream: Upstream, body: dict[str, Any], call: Call, written_endpoint: str) -> RequestParts:
        if "{model}" not in call.path:
            return RequestParts(call.path, body)
        model = segment("The model", text_in(body.pop("model", None)).removeprefix("models/"))
        return RequestParts(call.path.replace("{model}", model), body)

    def setup(self) -> None:
        self._parts: list[dict[str, Any] | tuple[bool, list[str]]] = []
        """The next turn needs these. Neighbours of plain text or thought are joined, but a signed part is not."""
        self._open_call: dict[str, Any] | None = None
        self._cited: set[tuple[str, str, str]] = set()
        self._reason = ""
        self._run: list[str] = []
        self._run_is_thought: bool | None = None
        self._text = bytearray()
        """Citations count its bytes."""

    def begin_with(self, text: str) -> None:
        self._parts.append((False, [text.rstrip()]))
        self._text += text.rstrip().encode()

    def read(self, name: str, chunk: dict[str, Any]) -> None:
        if not self.provider_data:
            self.set_provider_data(responseId=text_in(chunk.get("responseId")))
        self.set_model(chunk.get("modelVersion"))
        if counts := chunk.get("usageMetadata"):
            sent = count_in(counts, "promptTokenCount") + count_in(counts, "toolUsePromptTokenCount")
            thoughts, cached = count_in(counts, "thoughtsTokenCount"), count_in(counts, "cachedContentTokenCount")
            self.set_usage(usage_of(sent, count_in(counts, "candidatesTokenCount") + thoughts, thoughts, cached))
        for candidate in chunk.get("candidates") or ():
            if not candidate.get("index"):
                self._read_candidate(candidate)
        if chunk.get("error"):
            raise from_stream({"error": chunk["error"]})
        if reason := (feedback := chunk.get("promptFeedback") or {}).get("blockReason"):
            message = (
                f"The upstream reported an error: prompt blocked: {reason} {feedback.get('blockReasonMessage', '')}"
            )
            raise Failure("upstream_rejected", message.strip(), upstream_code=text_in(reason))
        self.keep_unknown(chunk, ("candidates", "usageMetadata", "promptFeedback"))

    def read_whole(self, document: Any) -> None:
        for chunk in document if isinstance(document, list) else [document]:
            self.read("message", chunk)

    def body_ended(self) -> None:
        if self._reason and self._reason != "FINISH_REASON_UNSPECIFIED":
            self._close_call()
            self.completed(_REASONS.get(self._reason.removeprefix("IMAGE_"), UNKNOWN))

    def update_summary(self) -> None:
        # An answer of nothing but unsigned text can be rebuilt from that text.
        if any(isinstance(part, dict) for part in self._parts):
            self.set_provider_data(parts=[part if isinstance(part, dict) else _joined(*part) for part in self._parts])

    def _read_candidate(self, candidate: dict[str, Any]) -> None:
        parts = (candidate.get("content") or {}).get("parts") or ()
        for part in parts:
            self._read_part(part)
        # More may follow a finishReason, and then it needs another.
        if (reason := text_in(candidate.get("finishReason"))) or parts:
            self._reason = reason
        if reason:
            self.cause = Cause(reason, "" if reason == "STOP" else text_in(candidate.get("finishMessage")))
            self.set_provider_data(continuationToken=candidate.get("continuationToken"))
        if grounding := candidate.get("groundingMetadata"):
            self._ground(grounding)
        citations = candidate.get("citationMetadata") or {}
        for place in citations.get("citationSources") or citations.get("citations") or ():
            self._cite(place, place)
        self.keep_unknown(candidate, _OF_CANDIDATE)

    def _read_part(self, part: dict[str, Any]) -> None:
        text, is_thought = text_in(part.get("text")), bool(part.get("thought"))
        (self.add_reasoning if is_thought else self.add_text)(text)
        self._text += b"" if is_thought else text.encode()
        if more := without(part, ("text", "thought")):
            self._run_is_thought = None
            self._function_call(part) if isinstance(part.get("functionCall"), dict) else self._parts.append(part)
            for field, value in without(more, ("functionCall", "thoughtSignature")).items():
                self._read_non_text(field, value)
            self.summary_is_stale |= bool(part.get("thoughtSignature"))
        elif text:
            if is_thought is not self._run_is_thought:
                self._run, self._run_is_thought = [], is_thought
                self._parts.append((is_thought, self._run))
            self._run.append(text)

    def _read_non_text(self, field: str, value: Any) -> None:
        if field == "inlineData":
            media_type = value.get("mimeType") or UNKNOWN_TYPE
            self.events.append(linked_file(f"data:{media_type};base64,{value.get('data', '')}", media_type))
        elif field == "fileData":
            self.events.append(linked_file(value.get("fileUri"), value.get("mimeType")))
        elif field in ("executableCode", "toolCall"):
            self.runs.pop(value.get("id"), None)
            name = value.get("toolName") or value.get("toolType") or "code_execution"
            self.run_tool(value.get("id"), value.get("id"), name, value.get("args") or without(value, ["id"]))
        elif field in ("codeExecutionResult", "toolResponse"):
            result, outcome = value.get("response", value.get("output")), value.get("outcome", "OUTCOME_OK")
            error = outcome != "OUTCOME_OK" and (result or outcome)
            self.run_tool(
                value.get("id"), value.get("id"), value.get("toolType") or "code_execution", None, result, error
            )
        elif value:
            self.add_data(field, value)

    def _function_call(self, part: dict[str, Any]) -> None:
        """Streamed arguments are values at paths, not pieces of JSON text, so they go out once they are whole."""
        call = part["functionCall"]
        if call.get("name"):
            self._close_call()
            named = {name: call[name] for name in ("id", "name") if name in call}
            self._open_call = part | {"functionCall": named | {"args": call.get("args") or {}}}
            self._parts.append(self._open_call)
            self.call_tool(len(self.calls), call.get("id"), call["name"])
        if self._open_call:
            self._open_call.update(without(part, ["functionCall"]))
            for argument in call.get("partialArgs") or ():
                _put(self._open_call["functionCall"]["args"], argument)
        if not call.get("willContinue"):
            self._close_call()

    def _close_call(self) -> None:
        if self._open_call:
            self.call_tool(len(self.calls) - 1, arguments=self._open_call["functionCall"]["args"] or "{}")
            self._open_call = None

    def _ground(self, grounding: dict[str, Any]) -> None:
        """A source gets the first stretch of text that it supports. The others stay in the metadata."""
        segments: dict[int, Any] = {}
        for support in grounding.get("groundingSupports") or ():
            for number in support.get("groundingChunkIndices") or ():
                segments.setdefault(number, support.get("segment"))
        for number, chunk in enumerate(grounding.get("groundingChunks") or ()):
            for place in chunk.values():
                self._cite(place, segments.get(number))
        self.keep_unknown({"groundingMetadata": without(grounding, ["groundingChunks"])}, ())

    def _cite(self, place: Any, span: Any) -> None:
        if isinstance(place, dict):
            source = (text_in(place.get("title")), text_in(place.get("uri")), text_in(place.get("text")))
            if source not in self._cited:
                self._cited.add(source)
                start, end = (self._text[: count_in(span, name)] for name in ("startIndex", "endIndex"))
                self.add_source(*source, len(start.decode(errors="ignore")), len(end.decode(errors="ignore")))


def _joined(is_thought: bool, pieces: list[str]) -> dict[str, Any]:
    return {"text": "".join(pieces)} | ({"thought": True} if is_thought else {})


def _put(arguments: dict[str, Any], argument: dict[str, Any]) -> None:
    """Sets the value at a path such as `$.stops[0].city`. A string arrives in pieces."""
    given = [name for name in ("stringValue", "numberValue", "boolValue", "nullValue") if name in argument]
    if not given:
        return
    steps = [int(at) if at else "".join(name) for at, *name in _STEP.findall(argument["jsonPath"].removeprefix("$"))]
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        empty = None if following is None else [] if isinstance(following, int) else dict[str, Any]()
        if isinstance(holder, dict):
            holder.setdefault(step, empty)
        elif step == len(holder):
            holder.append(empty)
        if following is not None:
            holder = holder[step]
    value = None if given[0] == "nullValue" else argument[given[0]]
    holder[steps[-1]] = text_in(holder[steps[-1]]) + value if isinstance(value, str) else value
