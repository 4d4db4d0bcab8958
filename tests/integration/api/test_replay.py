"""Promises 1 to 5, absent faults."""

import asyncio
import itertools
import json
import random

import pytest

from tests.support.api import text_of, types_of
from tests.support.processes import until
from tests.support.upstream import openai_chunk


def numbers(count):
    return [f"{n}," for n in range(count)]


def without_ids(events):
    return [{name: value for name, value in event.items() if name != "id"} for event in events]


async def step_by_step(stream, call, pieces):
    """Each piece is seen before the next is sent, so none are merged."""
    for piece in pieces:
        call.text(piece)
        await stream.until("delta")


async def test_viewers_that_join_at_any_moment_miss_nothing(start_behind_proxy):
    delays = itertools.cycle([0.001, 0.02, 0.005, 0.011])
    stack = await start_behind_proxy(gateways=2, delay=lambda: next(delays))
    rng, pieces = random.Random(1), numbers(1000)
    task = await stack.api.submit(stack.upstream.says(*pieces, gap=0.001))

    async def join(gateway, after):
        await asyncio.sleep(after)
        return await gateway.api.events(task)

    for events in await asyncio.gather(*(join(rng.choice(stack.gateways), rng.random() * 1.5) for _ in range(100))):
        assert text_of(events) == "".join(pieces)
        assert set(types_of(events)[2:-1]) == {"delta"}

    case = stack.upstream.case()
    stream = await stack.api.open(await stack.api.submit(case))
    call = await case.call()
    for n, piece in enumerate(numbers(5000)):
        call.write(openai_chunk({"reasoning_content" if n % 2 else "content": piece}))
    call.finish()
    events = await stream.rest()
    assert [event["text"] for event in events[2:-1]] == numbers(5000)
    assert events[-1]["type"] == "done"


async def test_a_stream_of_an_instant_answer_begins_with_its_first_event(stack):
    async def ask(n):
        body = {"request": stack.upstream.says(f"answer {n}").request}
        response = await stack.api.request("POST", "/v1/tasks", {"Accept": "application/x-ndjson"}, json=body)
        return [json.loads(line) for line in (await response.read()).splitlines()]

    for n, events in enumerate(await asyncio.gather(*map(ask, range(50)))):
        assert (types_of(events), text_of(events)) == (["queued", "start", "delta", "done"], f"answer {n}")


async def test_every_id_of_a_task_is_a_resume_point(stack):
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    call, stream = await case.call(), await stack.api.open(task)
    await step_by_step(stream, call, ["a", "你", '"\\\n', "\u2028", "🎉"])
    call.finish()
    events, other = await stream.rest(), stack.gateways[1].api

    for cut, event in enumerate(events[:-1], 1):
        rest = await other.events(task, event["id"])
        assert text_of(events[:cut] + rest) == call.sent_text
        assert "snapshot" not in types_of(rest)
        assert rest[-1] == events[-1]
    for start in (None, "", "0", "-1"):
        replay = await other.events(task, start)
        assert types_of(replay) == ["queued", "start", "delta", "done"]
        assert replay[2]["id"] == events[-2]["id"]
    path = f"/v1/tasks/{task['taskId']}/events"
    assert (await other.call("GET", path, headers={"Last-Event-ID": events[-1]["id"]}))[0] == 204
    assert types_of(await other.events(f"{path}?lastEventId={events[-2]['id']}")) == ["done"]
    assert types_of(await other.events(f"{path}?lastEventId=0", events[-2]["id"])) == ["done"]
    assert (await other.call("GET", path, headers={"Last-Event-ID": "nonsense"}))[0] == 400


async def test_an_id_that_the_log_does_not_hold_gives_a_snapshot(stack):
    foreign = (await stack.api.events(await stack.api.submit(stack.upstream.says("x"))))[-1]["id"]
    case = stack.upstream.case()
    task = await stack.api.submit(case, metadata=[1], step=3)
    call, first = await case.call(), await stack.api.open(task)
    await step_by_step(first, call, ["so ", "far"])
    streams = [await stack.api.open(task, last_id) for last_id in (foreign, "5", "9" * 16)]
    call.text("!")
    call.finish()
    for stream in streams:
        snapshot, *rest = await stream.rest()
        assert (snapshot["type"], snapshot["step"], snapshot["metadata"]) == ("snapshot", 3, [1])
        assert (stream.text, rest[-1]["type"]) == ("so far!", "done")


async def test_after_its_log_expires_a_task_is_a_snapshot_and_then_gone(start):
    stack = await start(log_retention=0.3, task_retention=4)
    task = await stack.api.submit(stack.upstream.says("a", "b"), channel="c")
    live = await stack.api.events(task)
    await until(lambda: not stack.redis.client.keys("*:log:*"))
    for last_id in (None, live[1]["id"]):
        snapshot, done = await stack.api.events(task, last_id)
        assert (snapshot["type"], snapshot["text"], done) == ("snapshot", "ab", live[-1])
        assert (await stack.api.events(task, snapshot["id"]))[-1] == done
        channel = await stack.api.open("/v1/channels/c/events", last_id)
        await channel.until("done")
        assert without_ids(channel.events) == without_ids([snapshot, done])
    path = f"/v1/tasks/{task['taskId']}/events"
    assert (await stack.api.call("GET", path, headers={"Last-Event-ID": live[-1]["id"]}))[0] == 204
    await until(lambda: not stack.redis.client.keys(f"*{task['taskId']}"))
    assert (await stack.api.call("GET", path))[0] == 404


async def test_every_id_of_a_channel_and_of_its_replays_is_a_resume_point(stack):
    path, cases = "/v1/channels/tangle/events", [stack.upstream.case() for _ in range(3)]
    live = await stack.api.open(path)
    tasks = [await stack.api.submit(case, channel="tangle", msgId=f"m{n}") for n, case in enumerate(cases)]
    calls = [await case.call() for case in cases]
    for n in (2, 0, 1, 0, 2, 1, 1, 0):
        await step_by_step(live, calls[n], [f"{n}{len(live.events)} "])
    for n in (1, 2, 0):
        calls[n].finish()
        await live.until("done")

    async def check(had, depth):
        stream = await stack.gateways[1].api.open(path, had[-1]["id"] if had else None)
        while types_of(had + stream.events).count("done") < 3:
            await stream.next()
        stream.close()
        for task, call in zip(tasks, calls, strict=True):
            own = [event for event in had + stream.events if event["msgId"] == task["msgId"]]
            assert text_of(own) == call.sent_text
            assert [kind for kind in types_of(own) if kind != "delta"] == ["queued", "start", "done"]
        for cut in range(1, len(stream.events) if depth else 0):
            await check(had + stream.events[:cut], depth - 1)
        return stream.events

    assert len(await check([], 2)) == 12
    for cut in range(1, len(live.events)):
        await check(live.events[:cut], 1)


async def test_a_cut_in_a_catch_up_by_snapshots_loses_nothing(stack):
    tasks = [await stack.api.submit(stack.upstream.says(word), channel="snaps") for word in "abc"]
    await asyncio.gather(*map(stack.api.finished, tasks))
    first = await stack.api.open("/v1/channels/snaps/events", "12345")
    await first.until("done")
    second = await stack.api.open("/v1/channels/snaps/events", first.events[-1]["id"])
    await second.until(lambda event: event["type"] == "done" and event["taskId"] == tasks[2]["taskId"])
    assert [text_of(first.events + second.events, task["taskId"]) for task in tasks] == list("abc")


async def test_a_channel_replays_its_unfinished_tasks_and_the_latest_hundred(stack):
    running = await stack.api.submit(stack.upstream.case(), channel="long")
    finished = []
    for _ in range(103):
        finished.append(await stack.api.submit(stack.upstream.says("x"), channel="long"))
        await stack.api.events(finished[-1])
    stream = await stack.api.open("/v1/channels/long/events")
    await stream.until(lambda event: event["type"] == "done" and event["taskId"] == finished[-1]["taskId"])
    queued = [event["taskId"] for event in stream.events if event["type"] == "queued"]
    assert queued == [task["taskId"] for task in (running, *finished[3:])]
    await stack.api.cancel(running)


async def test_a_channel_resumes_across_more_tasks_than_one_script_reads(stack):
    path, live = "/v1/channels/vast/events", await stack.api.open("/v1/channels/vast/events")
    await stack.api.submit(stack.upstream.says("first"), channel="vast")
    last_id = (await live.until("done"))["id"]
    tasks = await asyncio.gather(*(stack.api.submit(stack.upstream.says(f"{n}"), channel="vast") for n in range(1100)))
    for _ in tasks:
        await live.until("done")
    for start, extra in ((last_id, 0), ("1", 1)):
        events = []
        for count in (600, 500 + extra):
            stream = await stack.api.open(path, events[-1]["id"] if events and not extra else start)
            for _ in range(count + 600 * (bool(events) and extra)):
                await stream.until("done")
            events += stream.events
        texts = {event["taskId"]: event["text"] for event in events if "text" in event}
        assert [texts[task["taskId"]] for task in tasks] == [f"{n}" for n in range(1100)]
        assert extra or (types_of(events).count("done"), "snapshot" in types_of(events)) == (1100, False)


async def test_msg_id_narrows_a_channel_to_one_bubble(stack):
    stream = await stack.api.open("/v1/channels/narrow/events?msgId=%E4%BD%A0")
    for msg_id, step in (("other", 0), ("你", 0), ("other", 1), ("你", 1)):
        task = await stack.api.submit(stack.upstream.says(f"{msg_id}{step}"), channel="narrow", msgId=msg_id, step=step)
        await stack.api.events(task)
    for viewer in (stream, await stack.gateways[1].api.open("/v1/channels/narrow/events?msgId=%E4%BD%A0")):
        await viewer.until("done")
        await viewer.until("done")
        assert ({event["msgId"] for event in viewer.events}, viewer.text) == ({"你"}, "你0你1")


async def test_snapshots_format_overwrites_at_most_ten_times_a_second(stack):
    pieces, loop = numbers(300), asyncio.get_running_loop()
    began = loop.time()
    task = await stack.api.submit(stack.upstream.says(*pieces, gap=0.003))
    path = f"/v1/tasks/{task['taskId']}/events?format=snapshots"
    *snapshots, done = await stack.api.events(path)
    assert (set(types_of(snapshots)), snapshots[-1]["text"], done["type"]) == ({"snapshot"}, "".join(pieces), "done")
    # Some do not wait for the timer: the catch-up's, one for what came meanwhile, and the one before `done`.
    assert len(snapshots) <= (loop.time() - began) * 10 + 3
    assert without_ids(await stack.api.events(path, snapshots[0]["id"])) == without_ids([snapshots[-1], done])


async def test_a_long_answer_is_replayed_in_pages(stack):
    pieces = [f"{n}你" * 200 for n in range(1500)]
    task = await stack.api.submit(stack.upstream.says(*pieces))
    assert (await stack.api.finished(task))["text"] == "".join(pieces)
    events = await stack.api.events(task)
    middle = len(events) // 2
    assert text_of(events[:middle] + await stack.api.events(task, events[middle - 1]["id"])) == "".join(pieces)


@pytest.mark.parametrize("seed", range(4))
async def test_promise_1_over_random_joins_cuts_and_resumes(stack, seed):
    rng, channel = random.Random(seed), f"random{seed}"
    answers = ["".join(rng.choices('ab 你🎉"\n\\', k=rng.randint(0, 400))) for _ in range(4)]
    cases = [stack.upstream.says(*answer, gap=0.002) for answer in answers]
    tasks = [await stack.api.submit(case, channel=channel) for case in cases]

    async def view(rng):
        watched = tasks if rng.random() < 0.5 else [rng.choice(tasks)]
        path = f"/v1/channels/{channel}/events" if len(watched) > 1 else watched[0]["eventsUrl"]
        path += rng.choice(["", "", "?format=snapshots"])
        events = []
        while len({event["taskId"] for event in events if event["type"] == "done"}) < len(watched):
            await asyncio.sleep(rng.random() * 0.1)
            stream = await rng.choice(stack.gateways).api.open(path, events[-1]["id"] if events else None)
            for _ in range(rng.randint(1, 30)):
                events.append(await stream.next())
                if events[-1]["type"] == "done" and ("format" not in path or "." not in events[-1]["id"]):
                    break
            stream.close()
        for task in watched:
            assert text_of(events, task["taskId"]) == answers[tasks.index(task)]
        assert "format" in path or types_of(events).count("done") == len(watched)

    await asyncio.gather(*(view(random.Random(rng.random())) for _ in range(30)))


async def test_headers_and_heartbeats_come_before_any_event(start):
    stack = await start(heartbeat=0.2)
    sse = await stack.api.request("GET", "/v1/channels/quiet/events")
    ndjson = await stack.api.request("GET", "/v1/channels/quiet/events", {"Accept": "application/x-ndjson"})
    assert (sse.headers["Cache-Control"], sse.headers["X-Accel-Buffering"]) == ("no-cache, no-transform", "no")
    assert await sse.content.readexactly(17) == b"\n" + b": ping\n\n" * 2
    assert await ndjson.content.readline() == b'{"type":"ping"}\n'


async def test_tasks_spread_evenly_over_workers(start):
    stack = await start(workers=3)
    for _ in range(30):
        await stack.api.submit(stack.upstream.case())
    await asyncio.gather(*(stack.api.submit(stack.upstream.case()) for _ in range(120)))
    await until(lambda: len(stack.upstream.open_calls) == 150)
    loads = [stack.redis.client.hlen(key) for key in stack.redis.client.keys("*:owned:*")]
    assert len(loads) == 3
    assert min(loads) >= 30
