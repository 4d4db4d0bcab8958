"""The OpenAI Agents SDK."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from importlib import import_module
from typing import Any

from tokentee.adapters.common import Item, OnResult, Tally, approval, hand_over, json_text, usage_at_start
from tokentee.events import Data, Reasoning, Source, ToolRun
from tokentee.published import Ending, UsageSoFar, plain

_OF_EVERY_CALL = ("id", "type", "status")


async def stream_openai_agents(
    agent: Any, input: Any, *, on_result: OnResult = None, **options: Any
) -> AsyncGenerator[Item]:
    """The arguments are those of `Runner.run_streamed`. `on_result` gets the RunResultStreaming."""
    yield usage_at_start(input)
    result, run = import_module("agents").Runner.run_streamed(agent, input, **options), _Run(agent.name)
    async with aclosing(result.stream_events()) as events:
        try:
            async for event in events:
                for item in run.read(event):
                    yield item
        except BaseException:
            result.cancel()  # Closing its events alone would wait for the run to finish.
            raise
    await hand_over(on_result, result)
    for pending in result.interruptions:
        yield approval(pending.call_id, pending.name, pending.arguments)
    if not isinstance(result.final_output, str | None):
        yield Data("output", result.final_output)
    yield Ending(finish_reason="paused" if result.interruptions else None)


class _Run:
    def __init__(self, agent_name: str) -> None:
        self._agent_name = agent_name
        self._tally = Tally()

    def read(self, event: Any) -> Iterator[Item]:
        if event.type == "raw_response_event":
            yield from self._read_response(event.data)
        elif event.type == "agent_updated_stream_event" and event.new_agent.name != self._agent_name:
            self._agent_name = event.new_agent.name
            yield Data("handoff", {"agent": self._agent_name})
        elif event.type == "run_item_stream_event" and event.name == "tool_called":
            yield _call(event.item)
        elif event.type == "run_item_stream_event" and event.name == "tool_output":
            yield ToolRun(event.item.call_id, result=event.item.output)

    def _read_response(self, event: Any) -> Iterator[Item]:
        match event.type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                yield event.delta
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                yield Reasoning(event.delta)
            case "output_text.annotation.added" if (cited := plain(event.annotation)).get("url"):
                yield Source(cited.get("title"), cited["url"])
            case "completed" if event.response.usage:
                yield self._add_usage(plain(event.response.usage), event.response.model)

    def _add_usage(self, usage: dict[str, Any], model: str | None) -> UsageSoFar:
        of_input, of_output = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
        more = [usage["input_tokens"], usage["output_tokens"], of_output.get("reasoning_tokens")]
        return self._tally.add([*more, of_input.get("cached_tokens"), of_input.get("cache_write_tokens")], model)


def _call(item: Any) -> ToolRun:
    call = plain(item.raw_item)
    if "call_id" in call:
        return ToolRun(
            item.call_id, item.tool_name or call["type"], json_text(call.get("arguments") or call.get("action"))
        )
    # The provider has run this tool itself, so no output follows.
    result = {name: value for name, value in call.items() if name not in _OF_EVERY_CALL and value is not None}
    return ToolRun(item.call_id, item.tool_name or call["type"].removesuffix("_call"), "{}", result)
