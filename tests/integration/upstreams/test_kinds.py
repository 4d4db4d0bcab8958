"""What every kind must do, through a real worker."""

import asyncio
import random

import pytest

from tests.integration.upstreams.conftest import KEY, answered
from tests.support.api import text_of
from tests.support.providers import calls_of, cut_up
from tests.support.samples import AGENT_SAMPLES, CALL, SAMPLES, TEXT, THOUGHT
from tokentee_workers.providers import providers

every_kind = pytest.mark.parametrize("kind", providers())

NEXT_TURN = {
    "openai": {"reasoningDetails": [{"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "sealed"}]},
    "responses": {"responseId": "resp_1", "output": [THOUGHT, CALL]},
    "anthropic": {
        "messageId": "m1",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
            {"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Oslo"}},
            {"type": "text", "text": TEXT, "citations": [{"title": "Tides", "url": "https://example.com"}]},
        ],
    },
    "gemini": {
        "responseId": "r1",
        "parts": [
            {"text": "Hm.", "thought": True},
            {"functionCall": {"name": "tide", "args": {"port": "Oslo"}}, "thoughtSignature": "sealed"},
            {"text": TEXT},
        ],
    },
    "ollama": None,
    "dify": {"taskId": "dify-1", "conversationId": "talk-1", "messageId": "m1"},
    "sse": {"run": 1},
}
BEARER = {"authorization": f"Bearer {KEY}"}
REQUESTS = {
    "openai": ("/v1/chat/completions", BEARER, {"stream": True, "stream_options": {"include_usage": True}}),
    "responses": ("/v1/responses", BEARER, {"stream": True}),
    "anthropic": ("/v1/messages", {"x-api-key": KEY, "anthropic-version": "2023-06-01"}, {"stream": True}),
    "gemini": ("/v1beta/models/m:streamGenerateContent?alt=sse", {"x-goog-api-key": KEY}, {}),
    "ollama": ("/api/chat", BEARER, {"stream": True}),
    "dify": ("/v1/chat-messages", BEARER, {"response_mode": "streaming"}),
    "sse": ("/", BEARER | {"x-msg-id": "%E6%B0%94%20a", "x-step": "0"}, {}),
}


@pytest.mark.parametrize("kind", [kind for kind in providers() if kind not in AGENT_SAMPLES])
async def test_an_answer_arrives_in_one_vocabulary(kinds, kind):
    task, case = await answered(
        kinds, kind, cut_up(SAMPLES[kind].whole, random.Random(kind), 20), msgId="气 a", channel=kind
    )

    assert (task["status"], task["text"], task["reasoning"]) == ("completed", TEXT, "Hm.")
    (tool,) = [part for part in task["parts"] if part["type"] == ("tool_run" if kind == "dify" else "tool_call")]
    assert calls_of({"toolCalls": [tool]}) == [{"name": "tide", "arguments": {"port": "Oslo"}}]
    assert [call["callId"] for call in task["toolCalls"]] == ([] if kind == "dify" else [tool["callId"]])
    assert task["finishReason"] == ("stop" if kind in ("dify", "sse") else "tool_calls")
    assert [source["title"] for source in task["sources"]] == ([] if kind == "ollama" else ["Tides"])
    assert task["usage"] == {"inputTokens": 3, "outputTokens": 5, "totalTokens": 8}
    assert task["providerData"] == NEXT_TURN[kind]

    (call,), (target, headers, added) = case.calls, REQUESTS[kind]
    assert call.target == target
    assert headers.items() <= call.headers.items()
    assert call.json == ({"messages": case.request["messages"]} if kind == "gemini" else case.request | added)
    assert call.headers.get("x-task-id") == (task["taskId"] if kind == "sse" else None)


@every_kind
@pytest.mark.parametrize("ending", ["clean end", "reset", "inside an event", "error"])
async def test_a_cut_stream_fails_and_keeps_its_text(kinds, kind, ending):
    sample, case = (SAMPLES | AGENT_SAMPLES)[kind], kinds.upstream.case()
    task = await kinds.api.submit(case, upstream=kind)
    call, live = await case.call(), await kinds.api.open(task)
    call.write(sample.unfinished)
    await live.until_text(TEXT)

    call.write({"inside an event": sample.text("never shown")[:-12], "error": sample.error}.get(ending, b""))
    call.cut(reset=True) if ending == "reset" else call.end()

    for events in (await live.rest(), await kinds.api.events(task)):
        error = events[-1]["error"]
        assert (events[-1]["status"], text_of(events)) == ("failed", TEXT)
        assert error["message"].endswith(": boom") if ending == "error" else error["code"] == "upstream_cut"
    assert len(case.calls) == 1


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic", "gemini"])
async def test_a_stopped_turn_keeps_its_signature(kinds, kind):
    case = kinds.upstream.case()
    task = await kinds.api.submit(case, upstream=kind)
    (await case.call()).write(SAMPLES[kind].rich + SAMPLES[kind].unfinished)
    await (await kinds.api.open(task)).until_text(TEXT)
    assert "sealed" in str((await kinds.api.cancel(task))["providerData"])


async def test_any_bytes_end_their_own_task_and_no_other(kinds):
    rng, bystander = random.Random(1), kinds.upstream.case()
    task = await kinds.api.submit(bystander)
    (await bystander.call()).text("still ")

    def garbled(kind):
        pieces = cut_up(SAMPLES[kind].rich + SAMPLES[kind].unfinished, rng, 3)
        return [SAMPLES[kind].text("a"), *(piece + rng.randbytes(rng.randrange(9)) for piece in pieces)]

    ended = await asyncio.gather(*(answered(kinds, kind, garbled(kind)) for kind in [*SAMPLES] * 8))

    assert {task["error"]["code"] for task, _ in ended} <= {"upstream_cut", "upstream_malformed"}
    bystander.calls[0].text("here")
    bystander.calls[0].finish()
    assert (await kinds.api.finished(task))["text"] == "still here"
