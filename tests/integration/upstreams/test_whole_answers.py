"""Whole answers through real processes. tests/unit/test_whole_answers.py has the formats."""

import asyncio
import json

import pytest

from tests.integration.upstreams.conftest import answered
from tests.support.api import types_of
from tests.support.processes import until
from tests.support.samples import SAMPLES, candidate, chat, dify, sse


async def test_a_picture_of_twenty_million_characters_is_delivered(start):
    stack, picture = await start(upstream_kind="gemini"), "A" * 20_000_000
    stream = sse(candidate({"inlineData": {"mimeType": "image/png", "data": picture}}, finishReason="STOP"))
    task, _ = await answered(stack, "default", [stream])
    (live,) = [event for event in await stack.api.events(task) if event["type"] == "data"]
    assert task["status"] == "completed"
    assert task["parts"][0]["data"]["url"] == live["data"]["url"] == "data:image/png;base64," + picture


async def test_text_after_a_finish_reason_needs_another_ending(kinds):
    case = kinds.upstream.case()
    stream = await kinds.api.open(await kinds.api.submit(case, upstream="openai"))
    (await case.call()).write(sse(chat("stop", content="One."), chat(content=" Two")))
    await stream.until_text("One. Two")
    case.calls[0].cut(reset=True)
    assert (await stream.until("done"))["error"]["code"] == "upstream_cut"


async def test_an_id_that_an_earlier_step_used_is_not_used_again(kinds):
    case = kinds.upstream.case()
    history = [*case.request["messages"], {"role": "tool", "tool_call_id": "call_0", "content": "done"}]
    task = await kinds.api.submit({"messages": history}, upstream="openai")
    calls = [{"index": n, "id": f"call_{n}", "function": {"name": "f"}} for n in range(2)]
    (await case.call()).reply(200, sse(chat("tool_calls", tool_calls=calls)))
    first, second = (call["callId"] for call in (await kinds.api.finished(task))["toolCalls"])
    assert (first.startswith("call_0_"), second) == (True, "call_1")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, {"error": {"code": "rate_limit_error"}}),
        (429, {"error": {"code": "insufficient_quota", "message": "Allocated quota exceeded."}}),
        (200, sse({"error": {"code": "503", "message": "busy"}})),
    ],
)
async def test_a_passing_refusal_is_retried_and_viewers_are_told(kinds, status, body):
    case = kinds.upstream.case()
    task = await kinds.api.submit(case, upstream="openai")
    stream = await kinds.api.open(task)
    (await case.call()).reply(status, body)
    waiting = await stream.until("waiting")
    assert (waiting["reason"], waiting["until"] > task["createdAt"]) == ("retry", True)
    assert (await kinds.api.get(task))["waiting"] == {name: waiting[name] for name in ("reason", "until", "status")}
    (await case.call(1)).reply(200, SAMPLES["openai"].whole)
    task = await kinds.api.finished(task)
    assert (task["status"], task["waiting"], task["usage"]["totalTokens"]) == ("completed", None, 8)


@pytest.mark.parametrize(
    ("kind", "status", "body", "codes"),
    [
        (
            "openai",
            400,
            {"error": {"code": "context_length_exceeded"}},
            ("upstream_rejected", "context_length_exceeded"),
        ),
        ("dify", 429, {"code": "rate_limit_error", "status": 429}, ("upstream_quota", "rate_limit_error")),
        ("sse", 200, sse({"type": "done", "error": {"code": "no_such_order"}}), ("upstream_error", "no_such_order")),
    ],
)
async def test_an_error_keeps_the_upstreams_code(kinds, kind, status, body, codes):
    async def refuse(call):
        call.reply(status, body)

    task, case = await answered(kinds, kind, refuse)
    assert (task["error"]["code"], task["error"]["upstreamCode"], len(case.calls), task["usage"]) == (*codes, 1, None)


async def test_the_url_of_one_dify_workflow_is_called_as_it_is(start):
    stack = await start(toml='[upstreams.flow]\nkind = "dify"\nurl = "ORIGIN/v1/workflows/f-1/run"')
    case = stack.upstream.case()
    task = await stack.api.submit(case, upstream="flow")
    (await case.call()).write(sse(dify("text_chunk", data={"text": "a"})))
    await (await stack.api.open(task)).until("delta")
    await stack.api.cancel(task)
    (stop,) = await until(lambda: stack.upstream.others)
    assert (case.calls[0].target, stop.target) == ("/v1/workflows/f-1/run", "/v1/workflows/tasks/dify-1/stop")


async def test_a_flood_of_data_is_streamed_whole_and_views_say_what_they_leave_out(start):
    stack, count = await start(upstream_kind="sse", log_retention=0.1), 20_000
    flood = [{"type": "data", "name": "n", "data": n} for n in range(count)]
    file = {"type": "data", "name": "file", "data": {"mediaType": "text/plain", "url": "data:,late"}}
    task, _ = await answered(
        stack, "default", [sse(*flood, file, {"type": "delta", "text": "end"}, "[DONE]")], channel="c"
    )
    await until(lambda: not stack.redis.client.keys("*:log:*"))

    assert [datum["data"] for datum in task["data"]] == [*range(count - 99, count), file["data"]]
    assert task["parts"] == [*flood[:1000], file, {"type": "text", "text": "end"}]
    assert (task["dataOmitted"], task["partsOmitted"]) == (count + 1 - 100, count - 1000)
    view, _ = await stack.api.events(task["eventsUrl"] + "?format=snapshots")
    assert all(view[name] == task[name] for name in ("parts", "data", "dataOmitted", "partsOmitted"))

    async def read(path, last_id=None):
        stream = await stack.api.open(path, last_id)
        await stream.until("done")
        snapshot, *rest = stream.events
        assert [each["data"] for each in snapshot["data"] + rest[:-3]] == list(range(count))
        assert (snapshot["dataOmitted"], types_of(rest[-3:])) == (0, ["data", "delta", "done"])
        return stream.events

    for path in (task["eventsUrl"], "/v1/channels/c/events"):
        events = await read(path)
        await asyncio.gather(read(path, events[0]["id"]), read(path, events[5000]["id"]))


async def test_tools_files_and_offsets_reach_the_openai_format(kinds):
    events = [
        {"type": "tool_run", "callId": "r", "name": "look", "arguments": "{}"},
        {"type": "tool_run", "callId": "r", "result": "it"},
        {"type": "data", "name": "file", "data": {"mediaType": "image/png", "url": "data:,"}},
        {"type": "source", "url": "https://example.com", "start": 1, "end": 2},
        {"type": "done", "model": "m-0613", "usage": {"inputTokens": 1, "cost": 0.5}},
    ]
    task, _ = await answered(kinds, "sse", [sse(*events)])
    body = await (await kinds.api.request("GET", task["eventsUrl"] + "?format=openai")).text()
    _, run, image, last = (json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {"))
    assert run["choices"][0]["delta"] == {
        "executed_tools": [{"index": 0, "id": "r", "type": "look", "arguments": "{}", "output": "it"}]
    }
    assert image["choices"][0]["delta"]["images"][0]["image_url"] == {"url": "data:,"}
    assert last["choices"][0]["delta"]["annotations"][0]["url_citation"]["end_index"] == 2
    assert (last["model"], last["usage"]["cost"], last["choices"][0]["finish_reason"]) == ("m-0613", 0.5, "stop")


@pytest.mark.parametrize("format", ["openai", "ai-sdk"])
async def test_a_stock_client_hears_why_its_calls_were_withdrawn(kinds, format):
    case = kinds.upstream.case()
    task = await kinds.api.submit(case, upstream="gemini")
    call, response = await case.call(), await kinds.api.request("GET", f"{task['eventsUrl']}?format={format}")
    call.write(SAMPLES["gemini"].rich)
    await response.content.readuntil(b"Oslo")
    call.write(sse(candidate(finishReason="MALFORMED_FUNCTION_CALL")))
    call.end()
    rest = await response.text()
    assert "MALFORMED_FUNCTION_CALL" in rest
    assert not any(sign in rest for sign in ("tool-input-available", "reset-step", "answer_restarted"))
