"""What the stock routes take and refuse, and the two formats on a task's own events."""

import asyncio
import json

import openai
import pytest

from tests.support.api import Api
from tests.support.stack import Stack
from tokentee_core.config.settings import Settings
from tokentee_gateway.app import Gateway
from tokentee_gateway.compat.append_only import AppendOnlyFormat
from tokentee_gateway.http.server import serving_http

COMPLETIONS, CHAT = "/v1/chat/completions", "/v1/ai-sdk/chat"
KEY = "k" * 32
TOML = """
[upstreams.local]
url = "ORIGIN/local"
defaults = { model = "small" }

[upstreams.claude]
kind = "anthropic"
url = "ORIGIN/claude"
"""


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=TOML, key=KEY, api_keys=f"acme:{KEY}") as shared:
        yield shared


def said(text):
    return {"id": "u", "role": "user", "parts": [{"type": "text", "text": text}]}


async def frames(response):
    lines = (await response.text()).split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


async def token_for(stack, channel, *scopes, **more):
    _, minted = await stack.api.call("POST", "/v1/tokens", {"channel": channel, "scopes": scopes, **more})
    return stack.api.using(minted["token"])


@pytest.mark.parametrize(
    ("model", "headers", "path", "asked"),
    [
        ("gpt", {}, "/v1", "gpt"),
        ("vendor/gpt", {}, "/v1", "vendor/gpt"),
        ("local", {}, "/local", "small"),
        ("small", {}, "/local", "small"),
        ("local/big", {}, "/local", "big"),
        ("default/local/big", {}, "/v1", "local/big"),
        ("default/big", {"X-Upstream": "local"}, "/local", "default/big"),
    ],
)
async def test_the_model_or_a_header_picks_the_upstream(stack, model, headers, path, asked):
    case = stack.upstream.says("hi")
    status, reply = await stack.api.call("POST", COMPLETIONS, case.request | {"model": model}, headers=headers)
    assert (status, reply["choices"][0]["message"]["content"]) == (200, "hi")
    assert (case.calls[0].target, case.calls[0].json["model"]) == (path + "/chat/completions", asked)


async def test_models_lists_what_the_caller_can_choose(stack):
    async with openai.AsyncOpenAI(base_url=stack.api.url + "/v1", api_key=KEY) as client:
        assert [model.id async for model in client.models.list()] == ["default", "local", "small"]
    _, listed = await (await token_for(stack, "c", "submit", upstreams=["local"])).call("GET", "/v1/models")
    assert [model["id"] for model in listed["data"]] == ["local", "small"]


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
async def test_a_refusal_names_its_cause_and_leaves_no_task(stack, path):
    body = {"id": "refused", "model": "m", "messages": [said("hi")]}
    options = [{"model": 5}]
    headers = [{"X-Step": "1.5"}, {"X-Step": "-1"}, {"X-Cancel-If-Unwatched-For": "nan"}, {"X-Msg-Id": "%ff"}]
    if path == CHAT:
        options += [{"messages": []}, {"messages": [{"role": "user"}]}, {"trigger": "other"}, {"id": "a/b"}]
    cases = [(option, {}, *option) for option in options] + [({}, header, *header) for header in headers]
    cases += [
        ({}, {"X-Msg-Id": "a%0D%0Ab"}, "msgId"),
        ({}, {"X-Upstream": "nowhere"}, "nowhere"),
    ]
    if path == CHAT:
        cases.append(({}, {"X-Upstream": "claude"}, "?format=ai-sdk"))
    for option, header, cause in cases:
        status, reply = await stack.api.call("POST", path, body | option, headers={"X-Channel": "refused"} | header)
        assert (status, cause in reply["error"]["message"]) == (422, True), reply
    assert (await stack.api.call("GET", "/v1/channels/refused"))[1]["tasks"] == []


async def test_a_conflict_is_not_worth_a_retry(stack):
    case, named = stack.upstream.says("hi"), {"X-Msg-Id": "taken"}
    await stack.api.call("POST", COMPLETIONS, case.request, headers=named)
    response = await stack.api.request("POST", COMPLETIONS, named, json=case.request | {"seed": 1})
    assert (response.status, response.headers["x-should-retry"], len(case.calls)) == (409, "false", 1)


async def test_the_grace_period_is_five_minutes_unless_changed(stack):
    graces = []
    for headers in ({}, {"X-Cancel-If-Unwatched-For": "0.5e2"}, {"X-Cancel-If-Unwatched-For": "0"}):
        body = {"id": "grace", "messages": [said(stack.upstream.case().marker)]}
        response = await stack.api.request("POST", CHAT, headers, json=body)
        (key,) = stack.redis.client.keys(f"*task:{response.headers['x-task-id']}")
        graces.append(stack.redis.client.hget(key, "grace"))
        response.close()
    assert graces == ["300000", "50000", None]


async def test_a_token_reaches_only_its_channel_and_scopes(stack):
    case = stack.upstream.says("hi")
    full, reader = await token_for(stack, "mine", "read", "submit", "cancel"), await token_for(stack, "mine", "read")
    for api, method, path, body, headers in [
        (full, "POST", COMPLETIONS, case.request, {"X-Channel": "theirs"}),
        (full, "POST", COMPLETIONS, case.request, {"X-Upstream": "local"}),
        (full, "POST", CHAT, {"id": "theirs", "messages": [said(case.marker)]}, {}),
        (full, "GET", f"{CHAT}/theirs/stream", None, {}),
        (full, "POST", f"{CHAT}/theirs/stop", None, {}),
        (reader, "POST", COMPLETIONS, case.request, {}),
        (reader, "POST", CHAT, {"id": "mine", "messages": [said(case.marker)]}, {}),
        (reader, "POST", f"{CHAT}/mine/stop", None, {}),
    ]:
        assert (await api.call(method, path, body, headers=headers))[0] == 403, (path, headers)
    assert case.calls == []
    assert (await full.call("POST", COMPLETIONS, case.request))[0] == 200
    assert [task["text"] for task in (await reader.call("GET", "/v1/channels/mine"))[1]["tasks"]] == ["hi"]


async def test_a_token_that_expires_ends_a_call_with_an_error(stack):
    case, api = stack.upstream.case(), await token_for(stack, "brief", "read", "submit", ttl=3)
    waiting = asyncio.create_task(api.call("POST", COMPLETIONS, case.request))
    streaming = await api.request("POST", CHAT, json={"id": "brief", "messages": [said(case.marker)]})
    assert (await frames(streaming))[-1]["type"] == "error"
    status, reply = await waiting
    assert (status, reply["error"]["code"]) == (401, "token_expired")


async def test_stop_ignores_a_stale_id_and_resume_finds_every_running_answer(stack):
    api, old = stack.api, stack.upstream.case()
    assert (await api.request("GET", f"{CHAT}/stale/stream")).status == 204
    task = await api.submit(old, channel="stale")
    call = await old.call()
    newer = await api.finished(await api.submit(stack.upstream.says("new"), channel="stale"))
    resumed = [await api.request("GET", f"{CHAT}/stale/stream") for _ in range(2)]
    assert task["taskId"] in [response.headers["x-task-id"] for response in resumed]

    assert await api.call("POST", f"{CHAT}/stale/stop", {"activeStreamId": newer["taskId"]}) == (200, {"success": True})
    assert (await api.get(task))["status"] == "running"
    await api.call("POST", f"{CHAT}/stale/stop", {"activeStreamId": task["taskId"], "assistantMessage": {}})
    await call.wait_closed()


async def test_a_stop_between_an_agents_steps_cancels_the_next(stack):
    case, named = stack.upstream.says("hi"), {"X-Channel": "agent", "X-Msg-Id": "m"}
    assert (await stack.api.call("POST", COMPLETIONS, case.request, headers=named))[0] == 200
    await stack.api.call("POST", f"{CHAT}/agent/stop")
    status, reply = await stack.api.call("POST", COMPLETIONS, case.request, headers=named | {"X-Step": "1"})
    assert (status, reply["error"]["code"], len(case.calls)) == (409, "cancelled", 1)


async def test_earlier_steps_too_large_to_keep_are_not_wiped_by_a_resume(stack):
    case = stack.upstream.case()
    part = {"type": "tool-f", "toolCallId": "c", "state": "output-available", "input": {}, "output": "x" * 100_000}
    history = [said(case.marker), {"id": "bubble", "role": "assistant", "parts": [{"type": "step-start"}, part]}]
    sent = await stack.api.request("POST", CHAT, json={"id": "large", "messages": history})
    resumed = await stack.api.request("GET", f"{CHAT}/large/stream")
    (await case.call()).finish()
    assert case.calls[0].json["messages"][-1]["content"] == part["output"]
    assert (await frames(sent))[0]["messageId"] == "bubble"
    assert (await frames(resumed))[0]["messageId"] == sent.headers["x-task-id"]


async def test_an_anthropic_answer_feeds_the_openai_sdk(stack):
    events = [
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 2, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Bonjour"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]
    case = stack.upstream.case()
    task = await stack.api.submit(case, upstream="claude")
    call = await case.call()
    call.write("".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode())
    call.end()
    async with openai.AsyncOpenAI(base_url=stack.api.url + "/v1", api_key=KEY) as client:
        chunk = openai.types.chat.ChatCompletionChunk
        path = f"/tasks/{task['taskId']}/events?format=openai"
        stream = await client.get(path, cast_to=chunk, stream=True, stream_cls=openai.AsyncStream[chunk])
        chunks = [chunk async for chunk in stream]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Bonjour"
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("length", 3)


@pytest.mark.parametrize("format", ["openai", "ai-sdk"])
async def test_a_crowd_costs_one_encoding_per_event(stack, monkeypatch, format):
    encode, bodies = AppendOnlyFormat.encode, []
    monkeypatch.setattr(AppendOnlyFormat, "encode", lambda *given: bodies.append(given[-1]) or encode(*given))
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    call = await case.call()
    settings = Settings(redis_url=stack.redis.url, port=0, api_keys=[f"acme:{KEY}"])
    async with Gateway(settings) as gateway, serving_http(gateway, settings) as listener:
        url = listener.url
        api, path, viewers = Api(url, stack.session, KEY), f"/v1/tasks/{task['taskId']}/events?format={format}", []

        async def say(piece):
            call.text(piece)
            for viewer in viewers:
                while piece.encode() not in await viewer.content.readline():
                    pass

        # They join at different points of the answer.
        for number in range(4):
            viewers += await asyncio.gather(*(api.request("GET", path) for _ in range(25)))
            await say(f"early-{number}")
        bodies.clear()
        pieces = [f"piece-{number}" for number in range(20)]
        for piece in pieces:
            await say(piece)
        assert bodies == [piece.encode() for piece in pieces]
        call.finish()
        assert len({await viewer.read() for viewer in viewers}) == 1
