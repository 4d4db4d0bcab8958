"""Any stream of SSE or NDJSON: a user's own agent, a log, progress."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from tokentee.events import Data, Delta, Reasoning, Snapshot, Source, ToolCallPart, ToolCallPiece, ToolRun, Waiting
from tokentee.message import parts_of
from tokentee.usage import usage_of
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Dialect, Route
from tokentee_core.store.records import Job
from tokentee_workers.failure import from_stream, malformed
from tokentee_workers.providers.base.agent import task_headers
from tokentee_workers.providers.base.call_splitter import CallSplitter
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import cost_in, count_in, json_text, text_in

_OURS: dict[str, type[Struct]] = {
    "delta": Delta,
    "reasoning": Reasoning,
    "tool_call": ToolCallPiece,
    "tool_run": ToolRun,
    "waiting": Waiting,
    "source": Source,
    "data": Data,
    "snapshot": Snapshot,
}


class _Done(Struct, rename="camel"):
    status: str = "completed"
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    model: Any = None
    provider_data: dict[str, Any] | None = None


class _Options(Struct):
    text_event: str | None = None
    text_path: str | None = None
    ends_with_body: bool = False


class AnyStream(Provider):
    example_url = "http://localhost:9000/run"
    options_type = _Options
    has_side_effects = True
    takes_any_request = True
    json_lines = True
    names_its_ending = True
    routes = (Route("POST", "", "sse", stream_field="", streams=True),)
    dialect = Dialect(error_event="event: error\ndata: $error\n\n")

    @classmethod
    def headers(cls, task_id: str, job: Job) -> dict[str, str]:
        return {"Accept": "text/event-stream, application/x-ndjson"} | task_headers(task_id, job)

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        return RequestParts("", body)

    @classmethod
    def with_system(cls, body: dict[str, Any], text: str) -> dict[str, Any]:
        """Only its owner knows what the other fields mean, so they stay."""
        return (
            body
            | super().with_system({"messages": body["messages"]} if "messages" in body else {}, text)
            | {"system": text}
        )

    def setup(self) -> None:
        self._options = msgspec.convert(self.upstream.options, _Options)
        self._text_event, self._splitter = self._options.text_event, CallSplitter(self)
        path = (self._options.text_path or "").removeprefix("$").replace("[", ".").replace("]", "")
        self._path = [step for step in path.split(".") if step]
        if self._text_event and not self._path:
            self.text_events += (self._text_event,)

    def read(self, name: str, payload: Any) -> None:
        is_object = type(payload) is dict
        kind = (text_in(payload.get("type")) or name) if is_object else name
        if self._path and kind != "done" and self._text_event in (None, name, kind):
            text = payload
            try:
                for step in self._path:
                    text = text[int(step)] if type(text) is list else text[step]
            except LookupError, TypeError, ValueError:
                text = None
            if type(text) is str:
                return self.events.append(Delta(text)) if text else None
        if kind == "delta" and is_object and type(text := payload.get("text")) is str:
            return self.events.append(Delta(text)) if text else None
        if "done" in (kind, name):
            return self._done(payload if is_object else {})
        if not (is_object and kind in _OURS and self._pass_on(kind, payload)):
            self.events.append(Data(kind if name == "message" else name, payload))
        return None

    def read_text(self, name: str, text: str) -> None:
        self.read(name, text)

    def read_done(self) -> None:
        self._done({})

    def body_ended(self) -> None:
        if self._options.ends_with_body:
            self.completed()

    def _pass_on(self, kind: str, payload: dict[str, Any]) -> bool:
        """Returns False for an event that only shares its name with one of ours."""
        event = None
        if kind in ("tool_call", "tool_run"):
            as_text = {name: json_text(payload.get(name)) for name in ("arguments", "error")}
            payload = {"index": -1} | payload | as_text
        with suppress(msgspec.ValidationError):
            event = msgspec.convert(payload | {"type": kind}, _OURS[kind])
        match event:
            case ToolCallPiece() if event.index >= 0 or event.call_id or event.name or self.calls:
                index = event.index if event.index >= 0 else None
                self._splitter.add(index, event.call_id, event.name, event.arguments, event.kind)
            case ToolRun():
                self._run(event)
            case Snapshot() if "text" in payload or "parts" in payload:
                self._replace(event)
            case Delta() | Reasoning() | Data() | Waiting():
                self.events.append(event)
            case Source() if event != Source():
                self.events.append(event)
            case _:
                return False
        return True

    def _run(self, run: ToolRun) -> None:
        if run.call_id in self.runs and self.runs[run.call_id].is_finished and not run.error and run.result is UNSET:
            del self.runs[run.call_id]  # The agent uses the id again.
        self.run_tool(run.call_id, run.call_id, run.name, run.arguments, run.result, run.error)

    def _replace(self, snapshot: Snapshot) -> None:
        parts = parts_of(snapshot)
        calls = [part for part in parts if type(part) is ToolCallPart]
        for call in calls:
            call.call_id = call.call_id or self.new_call_id(None)
        self.calls = {index: ToolCallPiece(index, *msgspec.structs.astuple(call)) for index, call in enumerate(calls)}
        self.runs = {part.call_id: part for part in parts if type(part) is ToolRun}
        self._splitter = CallSplitter(self)
        self.replace_parts(parts)

    def _done(self, payload: dict[str, Any]) -> None:
        try:
            done = msgspec.convert(payload, _Done)
        except msgspec.ValidationError as error:
            raise malformed(f"a done event that is not valid ({error})") from None
        if done.usage:
            names = ("inputTokens", "outputTokens", "reasoningTokens", "cachedInputTokens", "cacheWriteInputTokens")
            sent, received, reasoning, cached, written = (count_in(done.usage, name) for name in names)
            self.set_usage(usage_of(sent, received, reasoning, cached, written, cost_in(done.usage, "cost")))
        self.set_model(done.model)
        self.finished = True
        if done.provider_data:
            self.provider_data = done.provider_data
        if done.error or done.status in ("failed", "error", "cancelled"):
            raise from_stream({"error": done.error or f"its status is {done.status}"})
        self.completed(done.finish_reason)
