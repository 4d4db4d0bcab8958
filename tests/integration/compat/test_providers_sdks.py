"""Each provider's own SDK, unmodified, gets through the pass-through what it gets directly."""

import asyncio
import random
import signal

import pytest

from tests.integration.compat.sdks import tapped
from tests.integration.compat.streams import IN_NODE, SDKS, in_node, in_python
from tests.integration.upstreams.test_recordings import RECORDINGS, kind_of
from tests.support.providers import cut_up
from tests.support.samples import SAMPLES, named

pytestmark = pytest.mark.usefixtures("packages")
WAYS = [(in_python, sdk) for sdk in SDKS] + [(in_node, sdk) for sdk in IN_NODE]
every_sdk = pytest.mark.parametrize(("ask", "kind"), WAYS, ids=[f"{ask.__name__}-{sdk}" for ask, sdk in WAYS])


def replaying(stack, kind, pieces):
    async def script(call):
        call.head(200, {"content-type": "application/x-ndjson"} if kind == "ollama" else {})
        for piece in pieces:
            call.write(piece)
            await asyncio.sleep(0.002)
        call.end()

    return stack.upstream.case(script)


def proxied(gateway, kind):
    return f"{gateway}/v1/proxy/{kind}"


@every_sdk
async def test_the_same_events_and_the_same_error(proxy, ask, kind):
    sample = SAMPLES[kind]
    streams = {"whole": named(sample.unfinished + sample.ending), "failed": named(sample.unfinished + sample.error)}
    streams |= {path.stem: path.read_bytes() for path in RECORDINGS if kind_of(path) == kind}
    jobs = []
    for name, data in streams.items():
        sdk = "generate" if name.startswith("generate") else kind
        jobs.append((sdk, proxy.upstream.origin, replaying(proxy, kind, [data]).marker))
        marker = replaying(proxy, kind, cut_up(data, random.Random(name), 9)).marker
        jobs.append((sdk, proxied(proxy.api.url, kind), marker))
    results = await ask(*jobs)
    for name, direct, passed in zip(streams, results[::2], results[1::2], strict=True):
        assert passed == direct, name
        assert direct["events"] or direct["error"], name
    assert (bool(results[0]["events"]), results[0]["error"]) == (True, None)


@every_sdk
async def test_a_refusal_raises_the_same_error_and_is_not_repeated(proxy, ask, kind):
    async def script(call):
        call.reply(400, {"error": "No." if kind == "ollama" else {"message": "No.", "code": 400, "param": "x"}})

    case = proxy.upstream.case(script)
    direct, passed = await ask(
        (kind, proxy.upstream.origin, case.marker), (kind, proxied(proxy.api.url, kind), case.marker)
    )
    assert (passed, "No." in direct["error"], len(case.calls)) == (direct, True, 2)


@every_sdk
async def test_heartbeats_change_nothing(proxy, ask, kind):
    sample, case = SAMPLES[kind], proxy.upstream.case()
    whole = replaying(proxy, kind, [named(sample.unfinished + sample.ending)])
    async with tapped(proxy.brisk) as tap:
        asking = asyncio.create_task(
            ask((kind, proxy.upstream.origin, whole.marker), (kind, proxied(tap.url, kind), case.marker))
        )
        (await case.call()).write(named(sample.unfinished))
        await tap.passes("世界".encode())
        await tap.passes(b"\r\n", tap.seen.count(b"\r\n") + 4)
        case.calls[0].write(named(sample.ending))
        case.calls[0].end()
        direct, passed = await asking
    assert (passed, direct["error"]) == (direct, None)


@pytest.mark.parametrize("how", ["closed", "reset", "cancelled", "gateway stopped", "gateway killed"])
async def test_a_stream_that_is_cut_raises_in_every_sdk(proxy, how):
    gateway = await proxy.add_gateway() if how.startswith("gateway") else proxy.gateways[0]
    cases = [proxy.upstream.case() for _ in WAYS]
    async with tapped(gateway) as tap:
        jobs = [(kind, proxied(tap.url, kind), case.marker) for (_, kind), case in zip(WAYS, cases, strict=True)]
        asking = asyncio.gather(in_python(*jobs[: len(SDKS)]), in_node(*jobs[len(SDKS) :]))
        for (_, kind), case in zip(WAYS, cases, strict=True):
            (await case.call()).write(named(SAMPLES[kind].unfinished))
        await tap.passes("世界".encode(), len(WAYS))
        if how == "cancelled":
            for task_id in tap.task_ids:
                await proxy.api.cancel({"taskId": task_id})
        elif how.startswith("gateway"):
            gateway.signal(signal.SIGINT if how.endswith("stopped") else signal.SIGKILL)
        else:
            for case in cases:
                case.calls[0].end() if how == "closed" else case.calls[0].cut(reset=True)
        python, node = await asking
    for way, result in zip(WAYS, python + node, strict=True):
        assert result["events"] and result["error"], way
        assert how != "cancelled" or "cancelled" in result["error"], way
    assert [len(case.calls) for case in cases] == [1] * len(WAYS)


@pytest.mark.parametrize("kind", SAMPLES)
async def test_others_read_the_call_as_native_events(proxy, kind):
    case = replaying(proxy, kind, [SAMPLES[kind].whole])
    path = {"openai": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages", "sse": ""}
    path |= {
        "gemini": "/v1beta/models/m:streamGenerateContent?alt=sse",
        "ollama": "/api/chat",
        "dify": "/chat-messages",
    }
    body = case.request | {"stream": True, "response_mode": "streaming", "stream_options": {"include_usage": True}}
    response = await proxy.api.request("POST", proxied("", kind) + path[kind], json=body)
    assert await response.read() == SAMPLES[kind].whole
    task = await proxy.api.finished({"taskId": response.headers["x-task-id"]})
    assert (task["status"], task["text"], task["usage"]["outputTokens"]) == ("completed", "Hi 世界", 5)
