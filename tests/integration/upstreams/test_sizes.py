"""Long lines, long streams and many calls."""

import asyncio
import json

import httpx
import pytest

from tests.integration.upstreams.conftest import answered
from tests.support.api import text_of
from tests.support.processes import until
from tests.support.samples import SAMPLES

OPENAI = SAMPLES["openai"]


async def test_a_huge_event_arrives_while_another_stream_flows(kinds):
    big, small, text = kinds.upstream.case(), kinds.upstream.case(), "0123456789" * 500_000
    tasks = [await kinds.api.submit(case) for case in (big, small)]
    call, other, stream, data = await big.call(), await small.call(), await kinds.api.open(tasks[1]), OPENAI.text(text)
    for number, start in enumerate(range(0, len(data), 1024)):
        call.write(data[start : start + 1024])
        await call.drain()
        if number % 1000 == 0:
            other.text("x")
            await stream.until_text(other.sent_text)
    call.finish()
    other.finish()
    assert (await kinds.api.finished(tasks[0]))["text"] == text


@pytest.mark.parametrize("kind", ["openai", "ollama"])
async def test_an_event_over_the_cap_fails_its_task(kinds, kind):
    task, _ = await answered(kinds, kind, [SAMPLES[kind].text("kept"), SAMPLES[kind].text("x" * 6_500_000)])
    assert (task["text"], task["error"]["code"]) == ("kept", "event_too_large")
    assert "max_event_bytes" in task["error"]["message"]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
async def test_unicode_line_separators_survive(kinds, line_end):
    text = "a\u2028b\u2029c\u0085d"
    task, _ = await answered(kinds, "openai", [(OPENAI.text(text) + OPENAI.ending).replace(b"\n", line_end)])
    async with (
        httpx.AsyncClient(trust_env=False, timeout=30) as client,
        client.stream("GET", kinds.api.url + task["eventsUrl"]) as reply,
    ):
        events = [json.loads(line[6:]) async for line in reply.aiter_lines() if line.startswith("data: ")]
    assert text_of(events) == task["text"] == text


@pytest.mark.slow
async def test_300_calls_are_open_at_once_also_after_1000_cancels(kinds):
    async def open_at_once(count):
        case = kinds.upstream.case()
        tasks = [await kinds.api.submit(case) for _ in range(count)]
        await until(lambda: len(case.calls) == count, 60)
        assert not any(call.closed.is_set() for call in case.calls)
        return case, tasks

    for count in (300, 350, 350):
        case, tasks = await open_at_once(count)
        for task in tasks:
            await kinds.api.cancel(task)
        await asyncio.gather(*(call.wait_closed(30) for call in case.calls))
    case, tasks = await open_at_once(300)
    for call in case.calls:
        call.finish()
    for task in tasks:
        assert (await kinds.api.events(task))[-1]["status"] == "completed"


@pytest.mark.slow
@pytest.mark.timeout(420)
async def test_a_stream_of_310_seconds_completes(kinds):
    task = await kinds.api.finished(await kinds.api.submit(kinds.upstream.says(*"x" * 31, gap=10)))
    assert (task["status"], task["text"]) == ("completed", "x" * 31)
