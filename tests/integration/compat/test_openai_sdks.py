"""The `openai` packages from PyPI and npm, unmodified, against a gateway."""

import asyncio
import json
import signal

import openai
import pytest

from tests.integration.compat import model
from tests.integration.compat.sdks import EVERY_WAY, MODES, answer_of, in_both, in_node, in_python, job, tapped
from tests.support.processes import ROOT, until
from tests.support.stack import Stack
from tests.support.upstream import openai_chunk

pytestmark = pytest.mark.usefixtures("packages")
STREAMED = MODES[:2]

USAGE = {
    "prompt_tokens": 7,
    "completion_tokens": 5,
    "total_tokens": 12,
    "prompt_tokens_details": {"cached_tokens": 3},
    "completion_tokens_details": {"reasoning_tokens": 2},
}


def body_of(*deltas, finish="stop"):
    usage = f"data: {json.dumps({'choices': [], 'usage': USAGE})}\n\n".encode()
    return b"".join([*map(openai_chunk, deltas), openai_chunk(finish=finish), usage, b"data: [DONE]\n\n"])


def call_piece(index, arguments, name=None):
    named = {"id": f"id-{name}", "type": "function"} if name else {}
    return {"tool_calls": [{"index": index, **named, "function": {"arguments": arguments, "name": name}}]}


SAMPLES = {
    "awkward text": body_of(*({"content": text} for text in ('a "b" \\', "\n\n\u2028", "你好 🦜", "data: [DONE]"))),
    "interleaved calls": body_of(
        call_piece(0, '{"a"', "f"),
        call_piece(1, "", "g"),
        call_piece(0, ":1}"),
        call_piece(1, "{}"),
        finish="tool_calls",
    ),
    "late name": body_of(
        {"tool_calls": [{"index": 0, "id": "c", "function": {"arguments": "{"}}]},
        {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "}"}}]},
        finish="tool_calls",
    ),
    "refusal": body_of({"refusal": "I will "}, {"refusal": "not."}),
    "filtered": body_of({"content": "So"}, finish="content_filter"),
    **{path.stem: path.read_bytes() for path in ROOT.parent.glob("shared/upstreams/recordings/openai-chat/*.sse")},
}


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    """`brisk` is a gateway whose heartbeats come quickly. The first one's never come."""
    async with Stack(tmp_path_factory.mktemp("stack"), heartbeat=600, upstream_retries=0) as shared:
        shared.brisk = await shared.add_gateway(heartbeat=0.3)
        yield shared


def replying(stack, body):
    async def script(call):
        call.write(body)
        call.end()

    return stack.upstream.case(script)


async def jobs_for_task(stack, request):
    """As if an app's own route passed the task's events on."""
    task = await stack.api.submit(request)
    return [job(stack.api.url, request, mode, source=task["eventsUrl"] + "?format=openai") for mode in STREAMED]


@pytest.mark.parametrize("ask", [in_python, in_node])
async def test_any_task_in_this_format_gives_the_answer_that_the_upstream_gives(stack, ask):
    jobs = []
    for body in SAMPLES.values():
        request = replying(stack, body).request
        jobs += [job(stack.upstream.origin, request), *await jobs_for_task(stack, request)]
    answers = iter(map(answer_of, await ask(*jobs)))

    for name in SAMPLES:
        direct, *relayed = (next(answers) for _ in range(1 + len(STREAMED)))
        assert direct["content"] or direct["refusal"] or direct["calls"] or direct["raised"], name
        for way, answer in zip(STREAMED, relayed, strict=True):
            if direct["raised"]:
                assert (answer["raised"], answer["finish"]) == (True, None), (name, way)
            else:
                assert answer == direct, (name, way)


async def test_reasoning_usage_and_citations_arrive(stack):
    cited = [{"type": "url_citation", "url_citation": {"url": f"https://example.com/{n}", "title": n}} for n in "ab"]
    deltas = [{"reasoning_content": "hm"}, {"content": "yes", "annotations": cited[:1]}, {"annotations": cited[1:]}]
    request = replying(stack, body_of(*deltas)).request

    results = await in_both(await jobs_for_task(stack, request) * 2)

    for streamed, whole in (results[:2], results[2:]):
        assert streamed["chunks"][-1]["usage"] == USAGE
        completion = whole["completion"]
        message = completion["choices"][0]["message"]
        assert (completion["usage"], message["reasoning_content"]) == (USAGE, "hm")
        assert [one["url_citation"]["title"] for one in message["annotations"]] == ["a", "b"]


async def test_signatures_for_the_next_turn_arrive(stack):
    details, signed = [{"type": "reasoning.encrypted", "data": "x", "index": 0}], call_piece(0, "{}", "f")
    signed["tool_calls"][0]["extra_content"] = extra = {"google": {"thought_signature": "s"}}
    request = replying(stack, body_of({"reasoning_details": details}, signed, finish="tool_calls")).request
    for result in await in_both((await jobs_for_task(stack, request))[1:] * 2):
        message = result["completion"]["choices"][0]["message"]
        assert (message["reasoning_details"], message["tool_calls"][0]["extra_content"]) == (details, extra)


@pytest.mark.parametrize(
    ("status", "kind"), [(400, "BadRequestError"), (429, "RateLimitError"), (500, "InternalServerError")]
)
async def test_an_upstreams_status_passes_and_is_not_paid_for_twice(stack, status, kind):
    async def script(call):
        call.reply(status, {"error": {"message": "not this time"}})

    case = stack.upstream.case(script)
    for result in await in_both([job(stack.api.url, case.request, mode) for mode in EVERY_WAY]):
        assert (result["error"]["status"], result["error"]["kind"]) == (status, kind)
        assert "not this time" in result["error"]["message"]
    assert len(case.calls) == len(EVERY_WAY)


async def test_a_cut_answer_raises(stack):
    async def script(call):
        call.head(200, {} if call.json.get("stream") else {"content-type": "application/json"})
        call.write(openai_chunk({"content": "half"}) if call.json.get("stream") else b'{"choices": [')
        call.cut()

    case = stack.upstream.case(script)
    results = await in_both([job(stack.api.url, case.request, mode) for mode in EVERY_WAY])
    assert [result["error"]["code"] for result in results] == ["upstream_cut"] * len(EVERY_WAY)
    assert len(case.calls) == len(EVERY_WAY)


@pytest.mark.parametrize("succeeds", [True, False])
async def test_a_long_silence_keeps_the_connection_busy_and_a_failure_after_it_raises(stack, succeeds):
    case = stack.upstream.case()
    async with tapped(stack.brisk) as tap:
        asking = asyncio.create_task(in_both([job(tap.url, case.request, mode) for mode in EVERY_WAY]))
        await tap.passes(b"HTTP/1.1 200", len(EVERY_WAY))
        await tap.passes(b"\r\n1\r\n\n\r\n", 4)
        await case.call(len(EVERY_WAY) - 1)
        for call in case.calls:
            if succeeds:
                model.answer(call)
            else:
                call.reply(400, {"error": {"message": "no"}})
        answers = map(answer_of, await asking)
    expected = (model.ANSWER, False) if succeeds else ("", True)
    assert [(answer["content"], answer["raised"]) for answer in answers] == [expected] * len(EVERY_WAY)
    assert len(case.calls) == len(EVERY_WAY)


async def test_others_can_watch_and_stop_a_call(stack):
    case, headers = stack.upstream.case(), {"X-Channel": "caf%C3%A9", "X-Msg-Id": "a", "X-Step": "2"}
    watching = await stack.brisk.api.open("/v1/channels/café/events")
    async with openai.AsyncOpenAI(base_url=stack.api.url + "/v1", api_key="unused") as client:
        asking = asyncio.create_task(client.chat.completions.create(**case.request, stream=True, extra_headers=headers))
        (await case.call()).text("so far")
        stream = await asking
        await watching.until_text("so far")
        queued = watching.events[0]
        assert (queued["taskId"], queued["msgId"], queued["step"]) == (stream.response.headers["x-task-id"], "a", 2)

        await stack.brisk.api.call("POST", "/v1/channels/café/messages/a/cancel")

        with pytest.raises(openai.APIError, match="cancelled"):
            _ = [chunk async for chunk in stream]
    await case.calls[0].wait_closed()
    watching.close()


async def test_waiting_is_watching_and_hanging_up_cancels(stack):
    case, headers = stack.upstream.case(), {"X-Cancel-If-Unwatched-For": "2", "X-Channel": "waits"}
    asking = asyncio.create_task(in_python(*(job(stack.api.url, case.request, mode, headers) for mode in MODES)))
    await case.call(len(MODES) - 1)
    # A later task with the same grace period and no viewer shows when that period is over.
    await stack.api.submit(clock := stack.upstream.case(), cancelIfUnwatchedFor=2)
    await (await clock.call()).wait_closed(30)
    assert not any(call.closed.is_set() for call in case.calls)

    asking.cancel()

    for call in case.calls:
        await call.wait_closed(30)
    _, listed = await stack.api.call("GET", "/v1/channels/waits")
    assert [task["status"] for task in listed["tasks"]] == ["cancelled"] * len(MODES)


async def test_a_retry_with_a_msg_id_attaches_to_the_same_task(stack):
    gateway, case = await stack.add_gateway(), stack.upstream.case()
    async with tapped(gateway) as tap:
        jobs = [
            job(tap.url, case.request, "whole", {"X-Msg-Id": name, "X-Cancel-If-Unwatched-For": "0"}) for name in "pn"
        ]
        asking = asyncio.create_task(in_both(jobs))
        await case.call(1)
        gateway.port = stack.gateways[0].port  # Where the tap sends new connections.
        gateway.kill()
        for call in case.calls:
            call.text("once")
            call.finish()
        assert [answer_of(result)["content"] for result in await asking] == ["once", "once"]
    assert len(case.calls) == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_a_gateway_that_goes_raises(stack, how):
    gateway, case = await stack.add_gateway(heartbeat=0.3), stack.upstream.case()
    async with tapped(gateway) as tap:
        asking = asyncio.create_task(in_both([job(tap.url, case.request, mode) for mode in EVERY_WAY]))
        await case.call(len(EVERY_WAY) - 1)
        for call in case.calls:
            call.text("half")
        await tap.passes(b"half", 4)
        await tap.passes(b"HTTP/1.1 200", len(EVERY_WAY))
        gateway.signal(how)
        assert [answer_of(result)["raised"] for result in await asking] == [True] * len(EVERY_WAY)
    assert len(case.calls) == len(EVERY_WAY)


async def test_a_restart_raises_in_a_stream_and_the_next_call_gets_the_new_answer(start):
    stack = await start(lease=2)
    case = stack.upstream.case()
    async with tapped(stack.gateways[0]) as tap:
        jobs = [job(tap.url, case.request, mode, {"X-Msg-Id": f"again-{mode}"}) for mode in ["chunks", "whole"] * 2]
        asking = asyncio.create_task(in_both(jobs))
        await case.call(1)
        for call in case.calls:
            call.text("first try")
        await tap.passes(b"first try", 2)
        lingering = await stack.api.request("GET", f"/v1/tasks/{tap.task_ids[0]}/events?format=openai")
        stack.workers[0].kill()
        await stack.add_worker()
        await case.call(3)
        for call in case.calls[2:]:
            call.text("second ")
        await until(lambda: tap.seen.count(b'"code":"answer_restarted"') == 2)
        retrying = asyncio.create_task(in_both(jobs))
        await tap.passes(b"second ", 2)
        for call in case.calls[2:]:
            call.text("try")
            call.finish()
        first_results, retried = await asking, await retrying

    outcomes = [
        result["error"]["code"] if result["error"] else answer_of(result)["content"] for result in first_results
    ]
    assert outcomes == ["answer_restarted", "second try"] * 2
    assert [answer_of(result)["content"] for result in retried] == ["second try"] * 4
    assert b"second" not in await lingering.read()
    assert len(case.calls) == 4
