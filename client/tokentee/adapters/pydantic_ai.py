"""Pydantic AI."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any

from tokentee.adapters.common import Item, OnResult, approval, hand_over, json_text, usage_at_start, usage_so_far
from tokentee.events import FILE, Data, Delta, Event, Reasoning, Snapshot, Source, ToolRun
from tokentee.message import Message, runs_as_calls
from tokentee.published import Ending, UsageSoFar

_REDACTED = "[redacted]"


async def stream_pydantic_ai(
    agent: Any, prompt: Any = None, *, on_result: OnResult = None, **options: Any
) -> AsyncGenerator[Item]:
    """The arguments are those of `agent.run_stream_events`. `on_result` gets the AgentRunResult."""
    yield usage_at_start([prompt, options.get("message_history")])
    counted, message = 0, Message(keeps_all=True)
    async with agent.run_stream_events(prompt, **options) as events:
        async for event in events:
            if events.usage.total_tokens != counted:
                counted = events.usage.total_tokens
                yield _usage(events)
            for said in _read(event):
                message.apply(said)
                yield said.text if type(said) is Delta else said
    await hand_over(on_result, events.result)
    for item in _ending(events.result.output, message):
        yield item


def _usage(events: Any) -> UsageSoFar:
    usage, responses = events.usage, [message for message in events.new_messages() if message.kind == "response"]
    details = usage.output_reasoning_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    model = responses[-1].model_name if responses else None
    return usage_so_far([usage.input_tokens, usage.output_tokens, *details], model)


def _read(event: Any) -> Iterator[Event]:
    match event.event_kind:
        case "part_start":
            yield from _text(event.part.part_kind, getattr(event.part, "content", None))
            yield from _whole_part(event.part)
        case "part_delta":
            yield from _text(event.delta.part_delta_kind, getattr(event.delta, "content_delta", None))
        case "part_end" if event.part.part_kind == "builtin-tool-call":
            yield from _call(event.part)
        case "part_end" if event.part.part_kind == "text":
            yield from _sources(event.part)
        case "function_tool_call":
            yield from _call(event.part)
        case "function_tool_result":
            yield from _outcome(event.part)
        case "custom" if event.ui:
            yield Data(event.name, event.to_payload())
        case "model_response_rejected":
            yield Data("response_rejected")


def _text(kind: str, content: Any) -> Iterator[Event]:
    if content and kind in ("text", "thinking"):
        yield Delta(content) if kind == "text" else Reasoning(content)


def _whole_part(part: Any) -> Iterator[Event]:
    if part.part_kind == "file":
        yield Data(FILE, {"mediaType": part.content.media_type, "url": part.content.data_uri})
    elif part.part_kind == "builtin-tool-return":
        yield from _outcome(part)


def _sources(part: Any) -> Iterator[Event]:
    for source in (source for citation in part.citations or () for source in citation.sources):
        if (url := getattr(source, "url", None)) or source.title:
            yield Source(source.title, url)


def _is_shown(part: Any) -> bool:
    return getattr(part, "ui_visibility", None) != "private"


def _call(part: Any) -> Iterator[Event]:
    if _is_shown(part):
        yield ToolRun(part.tool_call_id, part.tool_name, json_text(part.args))


def _outcome(part: Any) -> Iterator[Event]:
    if not _is_shown(part):
        return
    content = _REDACTED if getattr(part, "ui_visibility", None) == "redacted" else part.content
    if getattr(part, "outcome", "retried") == "success":
        yield ToolRun(part.tool_call_id, part.tool_name, result=content)
    else:
        yield ToolRun(part.tool_call_id, part.tool_name or "", error=json_text(content))


def _ending(output: Any, message: Message) -> Iterator[Item]:
    if type(output).__name__ != "DeferredToolRequests":
        yield from () if isinstance(output, str | None) else [Data("output", output)]
        yield Ending()
        return
    if calls := list(filter(_is_shown, output.calls)):
        for call in calls:
            message.apply(ToolRun(call.tool_call_id, call.tool_name, json_text(call.args)))
        yield Snapshot(parts=runs_as_calls(message.snapshot().parts, {call.tool_call_id for call in calls}))
    for call in filter(_is_shown, output.approvals):
        yield approval(call.tool_call_id, call.tool_name, call.args)
    yield Ending(finish_reason="paused" if output.approvals else "tool_calls")
