"""An answer goes on from where it was, after a worker's death or an upstream that breaks off."""

import asyncio
import json
import signal

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from tests.support.api import types_of
from tests.support.processes import until
from tests.support.samples import CALL, SAMPLES, block, block_delta, chat, named, response, sse
from tests.support.stack import Stack

PREFILLED = ("openai", "anthropic", "gemini", "ollama")
FLAGGED = ("continue_final_message", "prefix", "partial")
TOML = "".join(
    [
        *(f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "ORIGIN"\ncontinuation = "prefill"\n' for kind in PREFILLED),
        *(f'[upstreams.{method}]\nurl = "ORIGIN"\ncontinuation = "{method}"\n' for method in FLAGGED),
        '[upstreams.unable]\nurl = "ORIGIN/unable"\nfallback = ["openai"]\n',
        '[upstreams.responses]\nkind = "responses"\nurl = "ORIGIN"\n',
    ]
)
OPENAI = SAMPLES["openai"]


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=TOML) as shared:
        yield shared


async def replace_worker(stack, how=signal.SIGKILL):
    stack.workers[-1].signal(how)
    await stack.add_worker()


async def half_answered(stack, upstream, said=None, **fields):
    case, kind = stack.upstream.case(), upstream if upstream in SAMPLES else "openai"
    request = {"model": "m", "contents": [{"parts": [{"text": case.marker}]}]} if kind == "gemini" else case.request
    task = await stack.api.submit(request | fields, upstream=upstream)
    call, stream = await case.call(), await stack.api.open(task)
    call.write(said or SAMPLES[kind].text("One, two, "))
    await stream.until_text("One, two, ")
    return case, task, stream


def finish(call, kind, *pieces):
    call.write(b"".join(map(SAMPLES[kind].text, pieces)) + SAMPLES[kind].ending)
    call.end()


async def assert_went_on(stack, task, stream, answered_by):
    assert not {"snapshot"} & {*types_of(await stream.rest())}
    ended = await stack.api.get(task)
    assert (ended["status"], ended["text"], stream.text) == ("completed", "One, two, three.", "One, two, three.")
    assert (ended["continued"], ended["answeredBy"]) == (1, answered_by)
    return ended


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
async def test_each_kind_goes_on_from_the_stored_text_after_a_death_or_a_hand_over(stack, how):
    answers = {kind: await half_answered(stack, kind, max_tokens=100) for kind in PREFILLED}
    await replace_worker(stack, how)
    for kind, (case, task, stream) in answers.items():
        call = await case.call(1)
        start = {"role": "model", "parts": [{"text": "One, two,"}]}
        assert call.json["contents" if kind == "gemini" else "messages"][1:] == [
            start if kind == "gemini" else {"role": "assistant", "content": "One, two,"}
        ]
        assert call.json["max_tokens"] == 96
        finish(call, kind, " three", ".")
        assert (await assert_went_on(stack, task, stream, kind))["usage"]["outputTokens"] > 5


@pytest.mark.parametrize("method", FLAGGED)
async def test_an_answer_that_breaks_off_goes_on_and_an_echo_is_dropped(stack, method):
    case, task, stream = await half_answered(stack, method)
    case.calls[0].cut()
    call = await case.call(1)
    assert (call.json if method == "continue_final_message" else call.json["messages"][-1])[method] is True
    assert call.json.get("add_generation_prompt") is (False if method == "continue_final_message" else None)
    finish(call, "openai", "One", ", two,", " ", "three.")
    await assert_went_on(stack, task, stream, method)


async def test_a_fallback_goes_on_where_its_upstream_cannot(stack):
    case, task, stream = await half_answered(stack, "unable")
    case.calls[0].write(OPENAI.error)
    finish(await case.call(1), "openai", " three.")
    await assert_went_on(stack, task, stream, "openai")
    assert [call.target for call in case.calls] == ["/unable/chat/completions", "/v1/chat/completions"]


async def test_what_is_not_plain_text_is_not_continued(stack):
    for more in ({"said": OPENAI.rich + OPENAI.text("One, two, ")}, {"response_format": {"type": "json_object"}}):
        case, _, stream = await half_answered(stack, "openai", **more)
        case.calls[0].cut()
        assert ((await stream.rest())[-1]["error"]["code"], len(case.calls)) == ("upstream_cut", 1)


async def test_an_upstream_that_keeps_breaking_off_is_bounded_by_max_attempts(stack):
    case, _, stream = await half_answered(stack, "openai")
    for number in range(3):
        (call := await case.call(number)).text(f"{number}")
        call.end()
    assert ((await stream.rest())[-1]["error"]["code"], stream.text) == ("upstream_cut", "One, two, 012")


async def test_a_refused_prefill_keeps_the_first_error_or_restarts_after_a_death(stack):
    broken, lost = await half_answered(stack, "openai"), await half_answered(stack, "openai")
    broken[0].calls[0].cut()
    (await broken[0].call(1)).reply(400, {"error": {"message": "no prefill"}})
    assert ((await broken[2].rest())[-1]["error"]["code"], broken[2].text) == ("upstream_cut", "One, two, ")

    case, task, stream = lost
    await replace_worker(stack)
    (await case.call(1)).reply(400, {"error": {"message": "no prefill"}})
    finish(call := await case.call(2), "openai", "Anew.")
    await stream.rest()
    assert (stream.text, call.body, (await stack.api.get(task))["continued"]) == ("Anew.", case.calls[0].body, 0)


async def test_stock_clients_see_one_answer(stack):
    async def by_openai(request, seen):
        client = AsyncOpenAI(base_url=f"{stack.api.url}/v1/proxy/openai", api_key="unused")
        async with client.chat.completions.stream(**request) as stream:
            async for event in stream:
                seen.append(event.type == "content.delta")
            message = (await stream.get_final_completion()).choices[0].message
        return message.role, [message.content]

    async def by_anthropic(request, seen):
        client = AsyncAnthropic(base_url=f"{stack.api.url}/v1/proxy/anthropic", api_key="unused")
        async with client.messages.stream(**request, max_tokens=50) as stream:
            async for event in stream:
                seen.append(event.type == "text")
            message = await stream.get_final_message()
        return message.role, [each.text for each in message.content]

    def chunks(*texts, last=False):
        deltas = [chat(role="assistant", content=""), *(chat(content=text) for text in texts), *[chat("stop")] * last]
        return sse(*(each | {"object": "chat.completion.chunk"} for each in deltas), *["[DONE]"] * last)

    def events(*texts, last=False):
        message = {"role": "assistant", "content": [], "usage": {"input_tokens": 3, "output_tokens": 1}}
        opening = {"type": "message_start", "message": message}, block(0, type="text", text="")
        deltas = (block_delta(0, type="text_delta", text=text) for text in texts)
        ending = sse({"type": "content_block_stop", "index": 0}) + SAMPLES["anthropic"].ending
        return named(sse(*opening, *deltas) + ending * last)

    long, calls = "One, " * 20_000, []
    for ask, frames in ((by_openai, chunks), (by_anthropic, events)):
        case, seen = stack.upstream.case(), []
        calls.append((case, frames, asyncio.create_task(ask(case.request, seen))))
        (await case.call()).write(frames(long, "two, "))
        await until(lambda seen=seen: sum(seen) >= 2)
    await replace_worker(stack)
    for case, frames, asking in calls:
        (await case.call(1)).write(frames(" thr"))
        case.calls[1].end()
        (call := await case.call(2)).write(frames(long, "two, thr", "ee.", last=True))
        call.end()
        assert await asking == ("assistant", [long + "two, three."])


def background_run(run_id):
    usage = {"input_tokens": 3, "output_tokens": 5}
    events = [
        response("created", response={"id": run_id}),
        response("reasoning_summary_text.delta", delta="Hm."),
        response("output_text.delta", delta="One, "),
        response("output_text.delta", delta="two, "),
        response("output_text.delta", delta="three."),
        response("output_item.added", output_index=1, item=CALL | {"arguments": ""}),
        response("output_item.done", output_index=1, item=CALL),
        response("completed", response={"id": run_id, "usage": usage}),
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, "cut"])
async def test_a_background_response_is_reattached_even_with_remote_tools(stack, how):
    others, stack.upstream.others = [], []
    stack.upstream.on_other = others.append
    events, asked = background_run("resp_1"), {"background": True, "tools": [{"type": "mcp"}]}
    case, task, stream = await half_answered(stack, "responses", sse(*events[:4]), **asked)
    passed = stack.upstream.case()
    path, body = "/v1/proxy/responses/responses", passed.request | asked | {"stream": True}
    opening = asyncio.create_task(stack.api.request("POST", path, json=body))
    (await passed.call()).write(first := sse(*background_run("resp_2")[:3]))
    reply = await opening
    await reply.content.readexactly(len(first))

    if how == "cut":
        case.calls[0].cut()
        passed.calls[0].cut()
    else:
        await replace_worker(stack, how)
    await until(lambda: len(others) == 2)
    for call in others:
        call.write(sse(*background_run(call.target.removeprefix("/v1/responses/").removesuffix("?stream=true"))))
        call.end()

    ended = await assert_went_on(stack, task, stream, "responses")
    assert (ended["reasoning"], json.loads(ended["toolCalls"][0]["arguments"])) == ("Hm.", {"port": "Oslo"})
    assert ended["usage"] == {"inputTokens": 3, "outputTokens": 5, "totalTokens": 8}
    assert first + await reply.content.read() == sse(*background_run("resp_2"))
    assert sorted(call.target for call in others) == [f"/v1/responses/resp_{n}?stream=true" for n in (1, 2)]
    assert (len(case.calls), len(passed.calls), stack.redis.client.keys("*:duty:*")) == (1, 1, [])


async def test_a_run_that_cannot_be_reattached_is_stopped_and_started_again(stack):
    stack.upstream.on_other = lambda call: call.reply(200 if "cancel" in call.target else 400, {})
    case, task, stream = await half_answered(stack, "responses", sse(*background_run("old")[:4]), background=True)
    await replace_worker(stack, signal.SIGINT)
    (await case.call(1)).write(sse(*background_run("new")[:3]))
    await stream.until_text("One, ")
    await stack.api.cancel(task)
    stops = {f"/v1/responses/{name}/cancel" for name in ("old", "new")}
    await until(lambda: stops <= {call.target for call in stack.upstream.others})
