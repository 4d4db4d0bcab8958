"""An agent that speaks AG-UI."""

from collections.abc import Collection
from secrets import token_hex
from typing import Any

from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate, message_roles
from tokentee_core.config.upstream import Upstream
from tokentee_core.passthrough import Dialect
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base.agent import Agent, chat_routes
from tokentee_workers.providers.base.provider import RequestParts
from tokentee_workers.providers.base.values import count_in, parsed, text_in, value_in, without

_REASONING = ("REASONING_MESSAGE_CONTENT", "REASONING_MESSAGE_CHUNK", "THINKING_TEXT_MESSAGE_CONTENT")
# These frame other events, repeat the conversation, or hold a framework's inner prompts.
_SYSTEM = {"id": "system", "role": "system", "content": "$text"}
_LEFT_OUT = ("TEXT_MESSAGE_", "REASONING_", "THINKING_", "MESSAGES_SNAPSHOT", "RAW")
_OF_EVERY_EVENT = ("type", "timestamp", "rawEvent")
_COUNTS = ("inputTokens", "outputTokens", "reasoningTokens", "cachedInputTokens", "cacheWriteInputTokens")


class AgUi(Agent):
    example_url = "http://localhost:9000/agent"
    chat = ChatTemplate(
        request={"messages": "$messages"}, roles=message_roles("user", "assistant") | {"system": _SYSTEM}
    )
    routes = chat_routes("ag-ui", channel_field="threadId", name_field="runId")
    dialect = Dialect(error='{"type":"RUN_ERROR","message":$message,"code":$code}', heartbeat=": ping\n\n")
    echo_signs = (b'"RUN_STARTED"', b'"MESSAGES_SNAPSHOT"')

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        """It fills in what the protocol requires and a plain chat has no use for."""
        required = {"threadId": token_hex(16), "runId": token_hex(16), "state": {}, "forwardedProps": {}}
        if isinstance(messages := body.get("messages"), list):
            body["messages"] = [{"id": token_hex(8)} | each if isinstance(each, dict) else each for each in messages]
        return RequestParts("", required | {"tools": [], "context": []} | body)

    @classmethod
    def without_echo(cls, event: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
        """The client requires some fields of `input`, so it goes as a whole."""
        if event.get("type") == "MESSAGES_SNAPSHOT" and "system" in hidden and isinstance(event.get("messages"), list):
            return event | {"messages": [each for each in event["messages"] if value_in(each, "role") != "system"]}
        return without(event, ["input"]) if event.get("type") == "RUN_STARTED" and hidden else event

    def setup(self) -> None:
        super().setup()
        self._of_others: set[str] = set()
        """The messages whose role is not the assistant's."""
        self._latest_message = self._latest_call = ""
        self._begun_calls: dict[str, tuple[str, list[str]]] = {}
        """The name and the pieces of the arguments of each."""
        self._counts = [0] * len(_COUNTS)

    def read(self, name: str, event: dict[str, Any]) -> None:
        kind = text_in(event.get("type"))
        if kind.startswith("TOOL_CALL_"):
            self._read_tool(kind.removeprefix("TOOL_CALL_"), event)
        elif kind.startswith("RUN_"):
            self._read_run(kind, event)
        elif kind == "CUSTOM":
            self.add_data(event.get("name"), event.get("value"))
        elif not kind.startswith(_LEFT_OUT) or (event.get("subagentRunId") and event.get("delta")):
            # Subagents speak at the same time, so their text would garble the answer.
            self.add_data(kind.lower(), without(event, _OF_EVERY_EVENT))
        elif kind.startswith("TEXT_MESSAGE_"):
            self._read_message(event)
        elif kind in _REASONING:
            self.add_reasoning(event.get("delta"))

    def _read_message(self, event: dict[str, Any]) -> None:
        message = self._latest_message = text_in(event.get("messageId")) or self._latest_message
        if event.get("role") not in (None, "assistant"):
            self._of_others.add(message)
        if message not in self._of_others:
            self.add_text(event.get("delta"))

    def _read_tool(self, kind: str, event: dict[str, Any]) -> None:
        call_id = self._latest_call = text_in(event.get("toolCallId")) or self._latest_call
        if kind == "RESULT":
            self._end_call(call_id)
            self.run_tool(call_id, call_id, result=parsed(event.get("content")))
        elif kind == "END":
            self._end_call(call_id)
        else:
            _, pieces = self._begun_calls.setdefault(call_id, (text_in(event.get("toolCallName")), []))
            pieces.append(text_in(event.get("delta")))

    def _end_call(self, call_id: str) -> None:
        if call_id in self._begun_calls:
            name, pieces = self._begun_calls.pop(call_id)
            self.run_tool(call_id, call_id, name, "".join(pieces) or "{}")

    def _read_run(self, kind: str, event: dict[str, Any]) -> None:
        for usage in event.get("usage") or ():
            self._counts = [count + count_in(usage, name) for count, name in zip(self._counts, _COUNTS, strict=True)]
            sent, received, reasoning, cached, written = self._counts
            self.set_usage(usage_of(sent, received, reasoning, cached, written))
            self.set_model(value_in(usage, "model"))
        if kind == "RUN_ERROR":
            raise from_stream({"message": event.get("message"), "code": event.get("code")})
        if kind == "RUN_FINISHED":
            self._read_outcome(event)
        else:
            self.reopen()

    def _read_outcome(self, event: dict[str, Any]) -> None:
        if value_in(event, "outcome", "type") == "cancelled":
            raise Failure("upstream_error", "The agent cancelled its run.")
        for call_id in list(self._begun_calls):  # A call that comes in chunks has no event for its end.
            self._end_call(call_id)
        for interrupt in value_in(event, "outcome", "interrupts") or ():
            self.ask_for_approval(interrupt.get("toolCallId"), without(interrupt, ["toolCallId"]))
        if event.get("result") is not None:
            self.add_data("output", event["result"])
        self.finish(None)
