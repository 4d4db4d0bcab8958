"""Processes that are told to stop let their work finish."""

import asyncio
import signal
import sys

import pytest
from openai import APIError, AsyncOpenAI

from tests.faults.test_workers import finish_second_call, half_answered
from tests.support.api import types_of
from tests.support.processes import listens, until
from tests.support.samples import sse
from tokentee_core.config.settings import Settings


async def sdk_stream(stack, gateway):
    """Returns the upstream's call, and the chunks after the first."""
    case, client = stack.upstream.case(), AsyncOpenAI(base_url=gateway.api.url + "/v1", api_key="unused", max_retries=0)
    opening = asyncio.create_task(client.chat.completions.create(**case.request, stream=True))
    (call := await case.call()).text("first ")
    await anext(chunks := await opening)
    return call, chunks


async def test_a_worker_finishes_its_tasks_until_a_second_signal(start):
    assert Settings().drain_timeout is None
    stack = await start()
    (first, _, first_stream), (second, _, second_stream) = await half_answered(stack), await half_answered(stack)
    old, _ = stack.workers[0], await stack.add_worker()
    old.signal(signal.SIGTERM)

    async def one_is_draining():
        workers = (await stack.api.call("GET", "/v1/activity"))[1]["workers"]
        return sorted(worker["draining"] for worker in workers) == [False, True]

    await until(one_is_draining)
    first.calls[0].finish()
    assert types_of(await first_stream.rest()) == ["queued", "start", "delta", "done"]
    old.signal(signal.SIGTERM)
    await finish_second_call(second, second_stream)
    assert await old.exited() == 0


async def test_a_gateway_serves_streams_that_cannot_resume_to_their_end(start):
    stack = await start()
    gateway, (_, _, resumable) = stack.gateways[0], await half_answered(stack)
    streams = [await sdk_stream(stack, gateway) for _ in range(20)]

    gateway.signal(signal.SIGTERM)

    assert "done" not in types_of(await resumable.rest())
    status, refusal = await gateway.api.call("GET", "/readyz")
    assert (status, refusal["error"]["code"]) == (503, "shutting_down")
    streams.append(await sdk_stream(stack, gateway))  # A load balancer has not noticed yet.
    await until(lambda: not listens(gateway.port))
    for call, chunks in streams:
        call.text("last")
        call.finish()
        assert [(chunk.choices[0].delta.content, chunk.choices[0].finish_reason) async for chunk in chunks] == [
            ("last", None),
            (None, "stop"),
        ]
    assert await gateway.exited() == 0


@pytest.mark.parametrize(("drain_timeout", "last_signal"), [(0.5, signal.SIGCONT), (None, signal.SIGTERM)])
async def test_a_limit_or_a_second_signal_ends_a_gateways_streams(start, drain_timeout, last_signal):
    stack = await start(drain_timeout=drain_timeout)
    gateway = stack.gateways[0]
    _, chunks = await sdk_stream(stack, gateway)
    gateway.signal(signal.SIGTERM)
    await until(lambda: "draining" in gateway.output)
    gateway.signal(last_signal)
    with pytest.raises(APIError, match="gateway ended this stream"):
        await anext(chunks)
    assert await gateway.exited() == 0


@pytest.mark.slow
@pytest.mark.timeout(200)
async def test_answers_of_two_minutes_finish_on_a_worker_that_was_told_to_stop(start):
    stack = await start(toml='[upstreams.agent]\nkind = "sse"\nurl = "ORIGIN"\n')
    words = [f"{number} " for number in range(120)]

    async def acts(call):
        for word in words:
            call.write(sse({"type": "delta", "text": word}))
            await asyncio.sleep(1)
        call.write(sse({"type": "done"}))
        call.end()

    cases = {"default": stack.upstream.says(*words, gap=1), "agent": stack.upstream.case(acts)}
    tasks = [await stack.api.submit(case, upstream=name) for name, case in cases.items()]
    await asyncio.gather(*(case.call() for case in cases.values()), stack.add_worker())
    stack.workers[0].signal(signal.SIGTERM)
    for task, case in zip(tasks, cases.values(), strict=True):
        ended = await stack.api.finished(task)
        assert (ended["status"], ended["text"], len(case.calls)) == ("completed", "".join(words), 1)
    assert await stack.workers[0].exited() == 0


async def test_a_worker_whose_redis_was_stopped_with_it_exits(start):
    code = (
        "import tokentee_workers.worker as w; w.DRAIN_WITHOUT_REDIS_FOR = 1; from tokentee_cli.main import main; main()"
    )
    stack = await start(program=[sys.executable, "-c", code])
    await stack.api.submit(case := stack.upstream.case())
    (await case.call()).text("half")

    stack.redis.kill()
    stack.workers[0].signal(signal.SIGTERM)

    assert await stack.workers[0].exited(30) == 0
