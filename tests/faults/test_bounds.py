"""Work grows no faster than its input, and no script or reply grows with what is stored."""

import asyncio
import json

import pytest

from tests.support.api import text_of, types_of
from tests.support.monitor import bytes_sent, bytes_stored, commands_by_script
from tests.support.processes import until
from tests.support.samples import sse
from tests.support.upstream import openai_chunk

MOST_COMMANDS = 3000
"""In one script. A page of tasks takes fewer, and the larger size of each test here would take more."""


async def submit_many(api, count, fields):
    tasks = []
    for start in range(0, count, 100):
        numbers = range(start, min(count, start + 100))
        tasks += await asyncio.gather(*(api.submit({}, **fields(number)) for number in numbers))
    return tasks


@pytest.fixture
async def queue_only(start):
    return await start(workers=0)


async def test_a_bubble_of_many_steps_costs_linear_work_and_a_bounded_reply(queue_only):
    api, totals = queue_only.api, {}
    for steps in (150, 1500):
        async with commands_by_script(queue_only.redis) as counts:
            fields = {"channel": "c", "msgId": f"m{steps}", "metadata": "x" * 5000}
            tasks = await submit_many(api, steps, lambda step, fields=fields: fields | {"step": step})
            reply = await (await api.request("POST", f"/v1/channels/c/messages/m{steps}/cancel")).read()
        bubble, totals[steps] = json.loads(reply), sum(counts)
        assert max(counts) < MOST_COMMANDS
        assert len(reply) < 4.5 * 2**20
        assert [task["step"] for task in bubble["tasks"]] == list(range(steps - bubble.get("omitted", 0)))
        assert (await api.get(tasks[-1]))["status"] == "cancelled"
    assert bubble["omitted"] and not queue_only.redis.client.keys("*:unfinished:*")
    assert totals[1500] < 11 * totals[150]


async def test_a_large_channel_is_opened_and_resumed_a_page_at_a_time(queue_only):
    api, path = queue_only.api, "/v1/channels/large/events"
    tasks = await submit_many(
        api, 2000, lambda number: {"channel": "large", "msgId": f"m{number // 100}", "step": number}
    )
    task_ids = sorted(task["taskId"] for task in tasks)

    async with commands_by_script(queue_only.redis) as counts:
        first = await api.open(path)
        await first.until(lambda _: len(first.events) == len(tasks))
        first.close()
        for bubble in range(20):
            await api.call("POST", f"/v1/channels/large/messages/m{bubble}/cancel")
        second = await api.open(path, first.events[-1]["id"])
        await second.until(lambda _: len(second.events) == len(tasks))

    assert max(counts) < MOST_COMMANDS
    for stream, kind in ((first, "queued"), (second, "done")):
        assert set(types_of(stream.events)) == {kind}
        assert sorted(event["taskId"] for event in stream.events) == task_ids


async def test_a_dead_workers_tasks_are_taken_over_a_page_at_a_time(start):
    stack = await start(lease=2, upstream_restart="false")
    case = stack.upstream.case()
    await asyncio.gather(*(stack.api.submit(case) for _ in range(400)))
    await case.call(399)
    await stack.add_worker()
    async with commands_by_script(stack.redis) as counts:
        stack.workers[0].kill()
        await until(lambda: not stack.redis.client.keys("*:unfinished:*"))
    assert max(counts) < MOST_COMMANDS < sum(counts)


async def test_pages_are_bounded_by_bytes_and_readers_that_stall_hold_little(start):
    stack = await start()
    api, text = stack.api, "x" * 300_000
    tasks = [await api.finished(await api.submit(stack.upstream.says(text), channel="c")) for _ in range(20)]
    listed, after = [], ""
    while after is not None:
        _, page = await api.call("GET", f"/v1/channels/c?after={after}")
        assert len(page["tasks"]) <= 3
        listed, after = listed + page["tasks"], page["next"]
    assert listed == tasks

    memory, sent = stack.gateways[0].rss, bytes_sent(stack.redis)
    unread = await asyncio.gather(*(api.request("GET", "/v1/channels/c") for _ in range(200)))
    assert {response.status for response in unread} <= {200, 503}
    assert bytes_sent(stack.redis) - sent < 200 * 2**20
    assert stack.gateways[0].rss - memory < 300 * 2**20
    assert text_of(await api.events(await api.submit(stack.upstream.says("unharmed")))) == "unharmed"


async def test_a_long_transcript_is_kept_in_parts_and_resumes_from_any_event(start):
    stack = await start(toml='[upstreams.agent]\nkind = "sse"\nurl = "ORIGIN"')
    pieces = [f"{number} é " * 1000 for number in range(300)]
    file = {"type": "data", "name": "file", "data": "x" * 1_000_000}
    case = stack.upstream.case()
    task = await stack.api.submit(case, upstream="agent")
    live, call = await stack.api.open(task), await case.call()
    for piece in pieces:
        call.write(sse({"type": "delta", "text": piece}))
    call.write(sse(file, {"type": "delta", "text": "end"}))
    await live.until(lambda event: event.get("text") == "end")
    await stack.api.cancel(task)
    events = await live.rest()

    (key,) = stack.redis.client.keys("*:text:*")
    assert stack.redis.client.type(key) == "list"
    found = await stack.api.get(task)
    assert (found["text"], found["data"][0]["data"]) == ("".join(pieces) + "end", file["data"])
    for at in range(1, len(events) - 1, max(1, len(events) // 10)):
        assert text_of(events[: at + 1] + await stack.api.events(task, events[at]["id"])) == found["text"]


async def test_the_limit_on_an_answer_counts_what_redis_stores(start):
    stack = await start(max_answer_bytes=4_000_000)

    async def interleave(call):
        for number in range(3000):
            named = {"id": f"{number}" * 50_000, "function": {"name": "f"}} if number < 2 else {}
            piece = {"index": number % 2, "function": {"arguments": "1"}} | named
            # Text between the pieces keeps the worker from joining them.
            call.write(openai_chunk({"content": ".", "tool_calls": [piece]}))
        call.finish()

    before = bytes_stored(stack.redis)
    task = await stack.api.finished(await stack.api.submit(stack.upstream.case(interleave)))
    assert task["error"]["code"] == "answer_too_large"
    assert bytes_stored(stack.redis) - before < 3 * 4_000_000
