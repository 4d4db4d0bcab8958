"""LangGraph."""

from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from typing import Any

from tokentee.adapters.common import Item, Tally, json_text, usage_at_start
from tokentee.events import APPROVAL, Data, Reasoning, ToolRun
from tokentee.published import Ending, UsageSoFar


async def stream_langgraph(
    graph: Any, input: Any, config: Any = None, *, nodes: Collection[str] | None = None, **options: Any
) -> AsyncGenerator[Item]:
    """The arguments are those of `graph.astream`. With `nodes`, only the text and reasoning of these is shown."""
    run = _Run(nodes)
    yield usage_at_start(input)
    options = {"subgraphs": True} | options | {"stream_mode": ["messages", "updates", "custom"], "version": "v2"}
    async with aclosing(graph.astream(input, config, **options)) as stream:
        async for part in stream:
            for item in run.read(part["type"], part["data"]):
                yield item
    yield Ending(finish_reason="paused" if run.interrupts else None)


class _Run:
    def __init__(self, nodes: Collection[str] | None) -> None:
        self.interrupts: set[str] = set()
        self._nodes = nodes
        self._tally = Tally()
        self._model: str | None = None
        self._unannounced: dict[str, Any] = {}
        """The sum of each message's chunks that hold tool calls, by the message's id."""

    def read(self, mode: str, data: Any) -> Iterator[Item]:
        if mode == "custom":
            yield Data("custom", data)
        elif mode == "updates":
            yield from self._announce_calls(list(self._unannounced))
            yield from self._interrupts(data.get("__interrupt__", ()))
        elif (message := data[0]).type == "tool":
            yield from self._announce_calls(list(self._unannounced))
            yield _outcome(message)
        elif message.type in ("ai", "AIMessageChunk"):
            yield from self._answer(message, is_shown=self._nodes is None or data[1]["langgraph_node"] in self._nodes)

    def _answer(self, message: Any, *, is_shown: bool) -> Iterator[Item]:
        if is_shown:
            yield from _content(message)
        self._model = message.response_metadata.get("model_name") or self._model
        if message.type == "ai":
            yield from _calls(message)
        elif message.tool_call_chunks:
            earlier = self._unannounced.get(message.id)
            self._unannounced[message.id] = earlier + message if earlier else message
        if getattr(message, "chunk_position", None) == "last" and message.id in self._unannounced:
            yield from self._announce_calls([message.id])
        if message.usage_metadata:
            yield self._add_usage(message.usage_metadata)

    def _announce_calls(self, message_ids: list[str]) -> Iterator[Item]:
        for message_id in message_ids:
            yield from _calls(self._unannounced.pop(message_id))

    def _add_usage(self, usage: dict[str, Any]) -> UsageSoFar:
        of_input, of_output = usage.get("input_token_details", {}), usage.get("output_token_details", {})
        more = [usage["input_tokens"], usage["output_tokens"], of_output.get("reasoning")]
        more += [of_input.get("cache_read"), of_input.get("cache_creation")]
        return self._tally.add(more, self._model)

    def _interrupts(self, interrupts: Any) -> Iterator[Item]:
        """That of a subgraph comes again from each graph around it."""
        for interrupt in interrupts:
            if interrupt.id not in self.interrupts:
                yield Data(APPROVAL, {"id": interrupt.id, "value": interrupt.value})
            self.interrupts.add(interrupt.id)


def _content(message: Any) -> Iterator[Item]:
    if isinstance(message.content, str) and not message.additional_kwargs:
        yield message.content
        return
    for block in message.content_blocks:
        if block["type"] == "text":
            yield block.get("text", "")
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield Reasoning(block["reasoning"])


def _calls(message: Any) -> Iterator[Item]:
    return (ToolRun(call["id"], call["name"], json_text(call["args"])) for call in message.tool_calls if call["id"])


def _outcome(message: Any) -> ToolRun:
    if message.status == "error":
        return ToolRun(message.tool_call_id, message.name or "", error=str(message.text))
    return ToolRun(message.tool_call_id, message.name or "", result=message.content)
