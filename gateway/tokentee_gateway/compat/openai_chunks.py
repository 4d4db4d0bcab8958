"""OpenAI's Chat Completions: any task's events as a stream of chunks."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tokentee.events import Citation, Datum, Done, Error, ToolRun, Usage
from tokentee_core.entries import REFUSAL, to_json
from tokentee_gateway.compat.append_only import (
    CANCELLED,
    CUT,
    END,
    RESTARTED,
    AppendOnlyFormat,
    ToolUse,
    file_in,
    frame,
)
from tokentee_gateway.fanout.format import Tag

_UNFINISHED = b'},"finish_reason":null}]}\n\n'


class Chunks(AppendOnlyFormat):
    """Usage is on the chunk that finishes, so that `choices[0]` always exists."""

    def forget(self) -> None:
        super().forget()
        self._text_field = b"content"
        self._listed = Counter[str]()

    def begin(self, tag: Tag, event_id: bytes, metadata: Any) -> bytes:
        created = max(map(int, event_id.split(b"."))) // 1_000_000
        self._fields = _fields(tag.task_id, created, metadata)
        self._opening = b'data: %b,"choices":[{"index":0,"delta":{' % to_json(self._fields)[:-1]
        return self._chunk({"role": "assistant", "content": ""})

    def text(self, piece: bytes) -> bytes:
        return b'%b"%b":"%b"%b' % (self._opening, self._text_field, piece, _UNFINISHED)

    def reasoning(self, piece: bytes) -> bytes:
        return b'%b"reasoning_content":"%b"%b' % (self._opening, piece, _UNFINISHED)

    def tool_start(self, call: ToolUse) -> bytes:
        return self._chunk({"tool_calls": [{"index": call.index, **tool_call(call.call_id, call.name, "", call.kind)}]})

    def tool_name(self, call: ToolUse) -> bytes:
        return self._chunk({"tool_calls": [{"index": call.index, "function": {"name": call.name, "arguments": ""}}]})

    def tool_arguments(self, call: ToolUse, piece: str) -> bytes:
        more = {"custom": {"input": piece}} if call.kind == "custom" else {"function": {"arguments": piece}}
        return self._chunk({"tool_calls": [{"index": call.index, **more}]})

    def tool_run(self, run: ToolRun) -> bytes:
        return self._list(run)

    def _list(self, part: ToolRun | Datum) -> bytes:
        """Python's SDK gathers the entries of a list by their index."""
        if not (found := _extension(part)):
            return b""
        name, entry = found
        self._listed[name] += 1
        return self._chunk({name: [{"index": self._listed[name] - 1, **entry}]})

    def source(self, citation: Citation) -> bytes:
        return b""  # They go out together at the end: Python's SDK raises on a second list of annotations.

    def data(self, datum: Datum) -> bytes:
        if datum.name == REFUSAL:
            self._text_field = b"refusal"
        return self._list(datum)

    def restart(self, replacement: bytes) -> bytes:
        self.has_failed = True
        return _failure(RESTARTED)

    def done(self, done: Done) -> bytes:
        if done.status != "completed":
            return _failure(done.error or CANCELLED)
        reason = _finish_reason(done.finish_reason, bool(self.calls), self._text_field == b"refusal")
        delta = _annotations(self.sources) | reasoning_details(done.provider_data)
        for call in self.calls.values():
            if extra := extra_content(done.provider_data, call.call_id):
                delta.setdefault("tool_calls", []).append({"index": call.index, "function": {"arguments": ""}} | extra)
        last = {"index": 0, "delta": delta, "finish_reason": reason}
        usage = {"usage": _usage(done.usage)} if done.usage else {}
        fields = self._fields | ({"model": done.model} if done.model else {})
        return frame(fields | {"choices": [last]} | usage) + END

    def cut_off(self) -> bytes:
        return b"" if self.has_failed else _failure(CUT)

    def _chunk(self, delta: dict[str, Any]) -> bytes:
        return self._opening + to_json(delta)[1:-1] + _UNFINISHED


def _extension(part: ToolRun | Datum) -> tuple[str, dict[str, Any]] | None:
    """The format has no place for these, so they go where Groq and OpenRouter put theirs."""
    if isinstance(part, ToolRun):
        outcome = {"error": part.error} if part.error else {"output": part.result}
        entry = {"id": part.call_id, "type": part.name, "arguments": part.arguments} | outcome
        return ("executed_tools", entry) if part.is_finished else None
    if (file := file_in(part)) and file["mediaType"].startswith("image/"):
        return "images", {"type": "image_url", "image_url": {"url": file["url"]}}
    return ("files", file) if file else None


def tool_call(call_id: str, name: str, arguments: str, kind: str | None = None) -> dict[str, Any]:
    if kind == "custom":
        return {"id": call_id, "type": "custom", "custom": {"name": name, "input": arguments}}
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _fields(task_id: str, created: int, metadata: Any) -> dict[str, Any]:
    model = metadata.get("model") if isinstance(metadata, dict) else None
    name = model if isinstance(model, str) else "tokentee"
    return {"id": f"chatcmpl-{task_id}", "object": "chat.completion.chunk", "created": created, "model": name}


def _finish_reason(reason: str | None, has_calls: bool, shown_as_refusal: bool) -> str:
    if reason == "refusal":
        # A refusal that went out as content has only the reason left to say that it is no answer.
        return "stop" if shown_as_refusal else "content_filter"
    return reason or ("tool_calls" if has_calls else "stop")


def _annotations(sources: Iterable[Citation]) -> dict[str, Any]:
    cited = [
        {"url": source.url, "title": source.title or "", "start_index": source.start or 0, "end_index": source.end or 0}
        for source in sources
        if source.url
    ]
    return {"annotations": [{"type": "url_citation", "url_citation": one} for one in cited]} if cited else {}


def reasoning_details(provider_data: dict[str, Any] | None) -> dict[str, Any]:
    """OpenRouter wants these back in the next turn."""
    details = (provider_data or {}).get("reasoningDetails")
    return {"reasoning_details": details} if details else {}


def extra_content(provider_data: dict[str, Any] | None, call_id: str) -> dict[str, Any]:
    """Gemini's thought signature, without which it refuses the call's result."""
    by_call = (provider_data or {}).get("extraContent")
    return {"extra_content": by_call[call_id]} if isinstance(by_call, dict) and call_id in by_call else {}


def _usage(usage: Usage) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }
    prompt = _given(cached_tokens=usage.cached_input_tokens, cache_write_tokens=usage.cache_write_input_tokens)
    return counts | _given(
        prompt_tokens_details=prompt or None,
        completion_tokens_details=_given(reasoning_tokens=usage.reasoning_tokens) or None,
        cost=usage.cost,
        estimated=usage.estimated or None,
    )


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _failure(error: Error) -> bytes:
    return frame({"error": error}) + END
