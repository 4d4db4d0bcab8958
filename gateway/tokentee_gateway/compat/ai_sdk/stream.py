"""The Vercel AI SDK's UI message stream. A task is one step of the message whose id is its msgId."""

from typing import Any, ClassVar
from zlib import crc32

import msgspec

from tokentee.events import Citation, Datum, Done, ToolRun, Wait, Waiting
from tokentee_core.entries import REFUSAL, to_json
from tokentee_gateway.compat.append_only import CUT, END, AppendOnlyFormat, ToolUse, file_in, frame
from tokentee_gateway.compat.openai_chunks import extra_content, reasoning_details
from tokentee_gateway.fanout.format import OutputFormat, Tag

EARLIER = "earlierChunks"
"""The key in a task's metadata for the message's earlier steps, which a client that resumes needs again.

It holds null if they were too large to keep.
"""

_FINISH_REASONS = {
    None: "stop",
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool-calls",
    "content_filter": "content-filter",
    "refusal": "content-filter",
}
# Version 7 takes the step back. Version 6 raises on a type that it does not know, and its message quotes this.
_RESET = frame({"type": "reset-step", "reason": "The answer started again. Call resumeStream() to get the new one."})


class UiMessageStream(AppendOnlyFormat):
    headers: ClassVar = OutputFormat.headers | {"x-vercel-ai-ui-message-stream": "v1"}
    shows_unfinished_runs = notes_delivery = True

    def __init__(self, *, has_earlier_steps: bool = False) -> None:
        """`has_earlier_steps` is said of the client. It changes the opening alone, which viewers never share."""
        super().__init__()
        self._has_earlier_steps = has_earlier_steps

    def forget(self) -> None:
        super().forget()
        self._open = ""
        """The kind of the part that is being written, which is also its id."""

    def begin(self, tag: Tag, event_id: bytes, metadata: Any) -> bytes:
        self._task_id = tag.task_id
        earlier = metadata.get(EARLIER, []) if isinstance(metadata, dict) and not self._has_earlier_steps else []
        chunks = [
            # A resume empties the message that it names, so a step that cannot bring the others names a new one.
            {"type": "start", "messageId": tag.task_id if earlier is None else tag.msg_id},
            *(earlier if isinstance(earlier, list) else ()),
            {"type": "start-step"},
            # After `start-step`, which the client stores only with a later chunk. The next submit counts the steps.
            {"type": "message-metadata", "messageMetadata": {"taskId": tag.task_id, "status": "running"}},
        ]
        return b"".join(map(frame, chunks))

    def text(self, piece: bytes) -> bytes:
        return b'%bdata: {"type":"text-delta","id":"text","delta":"%b"}\n\n' % (self._turn_to("text"), piece)

    def reasoning(self, piece: bytes) -> bytes:
        start = self._turn_to("reasoning")
        return b'%bdata: {"type":"reasoning-delta","id":"reasoning","delta":"%b"}\n\n' % (start, piece)

    def _turn_to(self, kind: str) -> bytes:
        if kind == self._open:
            return b""
        end = frame({"type": f"{self._open}-end", "id": self._open}) if self._open else b""
        self._open = kind
        return end + (frame({"type": f"{kind}-start", "id": kind}) if kind else b"")

    def tool_start(self, call: ToolUse) -> bytes:
        return self._turn_to("") + frame({"type": "tool-input-start", **_naming(call)})

    def tool_name(self, call: ToolUse) -> bytes:
        return b""  # The call is named again at `done`.

    def tool_arguments(self, call: ToolUse, piece: str) -> bytes:
        return frame({"type": "tool-input-delta", "toolCallId": call.call_id, "inputTextDelta": piece})

    def tool_run(self, run: ToolRun) -> bytes:
        """The client does not call `onToolCall` for what is `providerExecuted`."""
        known = {"toolCallId": run.call_id, "providerExecuted": True}
        chunks = [
            {"type": "tool-input-available", **known, "toolName": run.name, "input": _json_or_text(run.arguments)}
        ]
        if run.error:
            chunks.append({"type": "tool-output-error", **known, "errorText": run.error})
        elif run.is_finished:
            chunks.append({"type": "tool-output-available", **known, "output": run.result})
        return self._turn_to("") + b"".join(map(frame, chunks))

    def waiting(self, waiting: Waiting) -> bytes:
        return frame({"type": "data-waiting", "data": Wait(*msgspec.structs.astuple(waiting)), "transient": True})

    def source(self, citation: Citation) -> bytes:
        known: dict[str, Any] = {"sourceId": f"{self._task_id}-{len(self.sources)}", "title": citation.title or ""}
        if citation.end is not None:
            known["providerMetadata"] = {"tokentee": {"start": citation.start, "end": citation.end}}
        if citation.url:
            return frame({"type": "source-url", "url": citation.url, **known})
        return frame({"type": "source-document", "mediaType": "text/plain", **known})

    def data(self, datum: Datum) -> bytes:
        if datum.name == REFUSAL:
            return b""
        if file := file_in(datum):
            return self._turn_to("") + frame({"type": "file", **file})
        # The client replaces a part of the same type and id, so one that a restart repeats is not doubled.
        part_id = f"{self._task_id}-{crc32(to_json(datum.data)):x}"
        return frame({"type": f"data-{datum.name}", "id": part_id, "data": datum.data})

    def restart(self, replacement: bytes) -> bytes:
        return _RESET + replacement

    def done(self, done: Done) -> bytes:
        known = {"status": done.status, "usage": done.usage, "model": done.model, "cancelReason": done.cancel_reason}
        known["upstreamCode"] = done.error.upstream_code if done.error else None
        outcome = {name: value for name, value in known.items() if value}
        if done.status != "completed":
            # Parts stay open, and tool calls are not released: the client would run them.
            last = {"type": "error", "errorText": done.error.message} if done.error else {"type": "abort"}
            return frame({"type": "message-metadata", "messageMetadata": outcome}) + frame(last) + END
        chunks = [
            *(
                _tool_input(call, is_cut=done.finish_reason == "length") | _signatures(call, done)
                for call in self.calls.values()
            ),
            {"type": "finish-step"},
            {
                "type": "finish",
                "finishReason": _FINISH_REASONS.get(done.finish_reason, "other"),
                "messageMetadata": outcome,
            },
        ]
        return self._turn_to("") + b"".join(map(frame, chunks)) + END

    def cut_off(self) -> bytes:
        return frame({"type": "error", "errorText": CUT.message}) + END


def _naming(call: ToolUse) -> dict[str, str]:
    return {"toolCallId": call.call_id, "toolName": call.name}


def _signatures(call: ToolUse, done: Done) -> dict[str, Any]:
    """The client keeps this with the call and sends it back, as the model wants in the next step."""
    kept = extra_content(done.provider_data, call.call_id) | (
        {} if call.index else reasoning_details(done.provider_data)
    )
    return {"providerMetadata": {"tokentee": kept}} if kept else {}


def _json_or_text(arguments: str) -> Any:
    try:
        return msgspec.json.decode(arguments or "{}")
    except msgspec.DecodeError, RecursionError:
        return arguments


def _tool_input(call: ToolUse, *, is_cut: bool) -> dict[str, Any]:
    arguments = call.arguments or ("" if is_cut else "{}")
    try:
        parsed = call.arguments if call.kind == "custom" and not is_cut else msgspec.json.decode(arguments)
    except msgspec.DecodeError, RecursionError:
        problem = "The model's arguments are not valid JSON."
        return {"type": "tool-input-error", **_naming(call), "input": call.arguments, "errorText": problem}
    return {"type": "tool-input-available", **_naming(call), "input": parsed}
