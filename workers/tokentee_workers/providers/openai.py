"""OpenAI's Chat Completions, and the servers that copy it."""

from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Delta, Done, Reasoning, ToolCallPiece, Usage
from tokentee.sse import SseParser
from tokentee.store.tasks import Job
from tokentee.upstream import Upstream
from tokentee_workers.failure import Failure, cut_short
from tokentee_workers.providers.base import Call, Provider


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: tuple[_Choice, ...] = ()
    usage: dict[str, Any] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class Format(Provider):
    def __init__(self, upstream: Upstream, task_id: str, job: Job, max_event_bytes: int) -> None:
        super().__init__(upstream, task_id, job, max_event_bytes)
        self._job = job
        self._parser = SseParser(max_event_bytes)
        self._finish: str | None = None
        self._usage: Usage | None = None
        self._calls: dict[int, tuple[str, str]] = {}

    def call(self) -> Call:
        request = self.request_of(self._job) | {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"Authorization": f"Bearer {self.upstream.key}"} if self.upstream.key else {}
        return Call(self.upstream.url.rstrip("/") + "/chat/completions", headers, msgspec.json.encode(request))

    def feed(self, data: bytes) -> None:
        for _, text, _ in self._parser.feed(data):
            if text == "[DONE]":
                self.finished = True
                return
            chunk = _decode(text)
            if chunk.error:
                raise Failure("upstream_error", str(chunk.error))
            for choice in chunk.choices:
                if delta := choice.delta:
                    if delta.reasoning_content:
                        self.events.append(Reasoning(delta.reasoning_content))
                    if delta.content:
                        self.events.append(Delta(delta.content))
                    if delta.tool_calls:
                        self._tool_calls(delta.tool_calls)
                if choice.finish_reason:
                    self._finish = choice.finish_reason
            if usage := chunk.usage:
                self._usage = Usage(usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"])

    def _tool_calls(self, calls: list[dict[str, Any]]) -> None:
        for call in calls:
            function = call["function"]
            named = self._calls.setdefault(call["index"], (call.get("id", ""), function.get("name", "")))
            self.events.append(ToolCallPiece(call["index"], *named, function.get("arguments", "")))

    def end(self) -> Done:
        if not (self.finished or self._finish):
            raise cut_short()
        return Done("completed", self._finish, self._usage)
