"""A route that answers with the Vercel AI SDK's UI message stream."""

from typing import Any

from tokentee.events import Reasoning, Text, ToolRun
from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Dialect
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base.agent import Agent, chat_routes
from tokentee_workers.providers.base.files import linked_file
from tokentee_workers.providers.base.provider import RequestParts
from tokentee_workers.providers.base.values import count_in, json_text, text_in, value_in, without

_REASONS = {"content-filter": "content_filter", "length": "length", "other": "other"}
_SAY_NOTHING = ("text-start", "text-end", "reasoning-start", "reasoning-end", "tool-input-delta", "finish-step")


class UiMessageStream(Agent):
    example_url = "http://localhost:3000/api/chat"
    chat = ChatTemplate(
        request={"id": "$caller", "messages": "$messages", "trigger": "submit-message"},
        roles={
            role: {"id": role, "role": role, "parts": [{"type": "text", "text": "$text"}]}
            for role in ("system", "user", "assistant")
        },
    )
    routes = chat_routes("ai-sdk", channel_field="id")
    dialect = Dialect(error='{"type":"error","errorText":$message}', heartbeat=": ping\n\n")
    naming_signs = (b'"start"',)

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        return RequestParts("", body)

    @classmethod
    def message_id_for(cls, body: dict[str, Any], task_id: str) -> str:
        """After a tool's result or an approval, the client goes on with its last message."""
        messages = body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        return (value_in(last, "role") == "assistant" and text_in(value_in(last, "id"))) or task_id

    @classmethod
    def with_message_id(cls, event: dict[str, Any], message_id: str) -> dict[str, Any]:
        """Without an id, a page that resumes would show the answer beside the part of it that it has."""
        return (
            {**event, "messageId": message_id} if event.get("type") == "start" and not event.get("messageId") else event
        )

    def setup(self) -> None:
        super().setup()
        self._characters = 0
        """Of text and reasoning."""
        self._before_step = 0, 0
        """The number of parts and of characters that `reset-step` goes back to."""

    def read(self, name: str, chunk: dict[str, Any]) -> None:
        kind = text_in(chunk.get("type"))
        self._read_metadata(chunk.get("messageMetadata"))
        if kind in ("text-delta", "reasoning-delta"):
            (self.add_text if kind == "text-delta" else self.add_reasoning)(chunk["delta"])
            self._characters += len(text_in(chunk["delta"]))
        elif kind in _SAY_NOTHING or kind in ("start", "message-metadata"):
            return
        elif kind.startswith("tool-"):
            self._read_tool(kind.removeprefix("tool-"), chunk)
        elif kind.startswith("data-"):
            self.add_data(kind.removeprefix("data-"), chunk.get("data"))
        elif kind.startswith("source-"):
            self.add_source(chunk.get("title"), chunk.get("url"))
        elif kind == "file":
            self.events.append(linked_file(chunk["url"], chunk.get("mediaType")))
        else:
            self._read_progress(kind, chunk)

    def read_done(self) -> None:
        """A stream that an app writes by hand may have no `finish`."""
        if not self.complete:
            self.finish(None)
        self.finished = True

    def _read_progress(self, kind: str, chunk: dict[str, Any]) -> None:
        if kind == "start-step":
            self.reopen()
            self._before_step = self._listener.message().part_count, self._characters
        elif kind == "reset-step":
            self._take_step_back()
        elif kind == "error" or (kind == "finish" and chunk.get("finishReason") == "error"):
            raise from_stream({"error": chunk.get("errorText") or "its finishReason is error"})
        elif kind == "abort":
            raise Failure("upstream_error", f"The agent aborted its answer. {text_in(chunk.get('reason'))}".strip())
        elif kind == "finish":
            self.finish(_REASONS.get(text_in(chunk.get("finishReason"))))
        else:
            self.add_data(kind, without(chunk, ["type"]))

    def _take_step_back(self) -> None:
        count, self._characters = self._before_step
        parts = self.snapshot().parts[:count]
        # The step's first words may have joined the last part before it.
        if parts and isinstance(last := parts[-1], Text | Reasoning):
            excess = sum(len(part.text) for part in parts if isinstance(part, Text | Reasoning)) - self._characters
            parts[-1] = type(last)(last.text[: len(last.text) - excess])
        kept = {part.call_id for part in parts if type(part) is ToolRun}
        self.runs = {key: run for key, run in self.runs.items() if run.call_id in kept}
        self.replace_parts(parts)

    def _read_tool(self, kind: str, chunk: dict[str, Any]) -> None:
        call_id = text_in(chunk.get("toolCallId"))
        if chunk.get("providerExecuted"):
            self.not_for_the_caller.add(call_id)
        if kind in ("input-available", "input-error"):
            arguments = json_text(chunk.get("input"))
            self.run_tool(call_id, call_id, chunk.get("toolName"), arguments, error=chunk.get("errorText"))
        elif kind == "output-available" and not chunk.get("preliminary"):
            self.run_tool(call_id, call_id, result=chunk.get("output"))
        elif kind in ("output-error", "output-denied"):
            self.run_tool(call_id, call_id, error=chunk.get("errorText") or "The call was denied.")
        elif kind == "approval-request" and not chunk.get("isAutomatic"):
            self.ask_for_approval(call_id, {"id": chunk.get("approvalId")})
        elif kind != "input-start":
            self.add_data(f"tool-{kind}", without(chunk, ["type"]))

    def _read_metadata(self, metadata: Any) -> None:
        """The stream has no place for usage, but the SDK's own guide puts it here."""
        if metadata:
            self.add_data("metadata", metadata)
            usage = value_in(metadata, "totalUsage") or value_in(metadata, "usage")
            reasoning = count_in(usage, "outputTokenDetails", "reasoningTokens")
            cached, written = (
                count_in(usage, "inputTokenDetails", name) for name in ("cacheReadTokens", "cacheWriteTokens")
            )
            self.set_usage(
                usage_of(count_in(usage, "inputTokens"), count_in(usage, "outputTokens"), reasoning, cached, written)
            )
            self.set_model(value_in(metadata, "model"))
