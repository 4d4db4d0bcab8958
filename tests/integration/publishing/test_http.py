"""Publishing with nothing but HTTP."""

import asyncio
import json

import pytest

from tests.integration.access.credentials import KEYED, OTHER_KEY, token
from tests.integration.clients.helpers import SECRET
from tests.support.api import text_of, types_of
from tests.support.monitor import bytes_stored
from tests.support.processes import until

DONE = {"type": "done"}


def delta(text):
    return {"type": "delta", "text": text}


def code_of(reply):
    status, body = reply
    return status, body["error"]["code"]


async def test_a_published_task_is_read_resumed_and_translated_like_any_other(stack):
    first, second = (gateway.api for gateway in stack.gateways)
    task = await first.open_task(channel="whole", msgId="m", metadata={"q": 1}, user="ada")
    assert (task["status"], task["attempt"], task["user"]) == ("running", 1, "ada")
    live = await second.open(task)
    batches = [
        [{"type": "reasoning", "text": "hm"}, delta("Hi "), delta('"世界"\n')],
        [{"type": "tool_run", "callId": "r", "name": "tide", "arguments": {"port": "Oslo"}}],
        [{"type": "tool_run", "callId": "r", "result": None}, {"type": "source", "url": "https://a.example"}],
        [{"type": "tool_call", "index": 0, "callId": "c", "name": "f", "arguments": piece} for piece in "{}"],
        [{"type": "usage", "usage": {"inputTokens": 3, "outputTokens": 4}, "model": "m1"}],
        [DONE | {"finishReason": "tool_calls", "providerData": {"id": 7}}],
    ]
    for number, events in enumerate(batches, 1):
        status = "completed" if number == len(batches) else "running"
        assert await (first, second)[number % 2].publish(task, number, events) == (
            200,
            {"status": status, "batch": number},
        )

    events, stored = await live.rest(), await first.get(task)
    assert types_of(events)[:2] == ["queued", "start"]
    assert stored["parts"] == [
        {"type": "reasoning", "text": "hm"},
        {"type": "text", "text": 'Hi "世界"\n'},
        {"type": "tool_run", "callId": "r", "name": "tide", "arguments": '{"port":"Oslo"}', "result": None},
        {"type": "source", "url": "https://a.example"},
        {"type": "tool_call", "callId": "c", "name": "f", "arguments": "{}"},
    ]
    usage = {"inputTokens": 3, "outputTokens": 4, "totalTokens": 7}
    for ending in (stored, events[-1]):
        assert [ending[name] for name in ("usage", "model", "finishReason", "providerData")] == [
            usage,
            "m1",
            "tool_calls",
            {"id": 7},
        ]
    for at, event in enumerate(events[:-1]):
        assert text_of(events[: at + 1] + await first.events(task, event["id"])) == stored["text"]
    for format in ("openai", "ai-sdk"):
        body = await (await first.request("GET", f"/v1/tasks/{task['taskId']}/events?format={format}")).text()
        assert "世界" in body and body.endswith("data: [DONE]\n\n")


async def test_a_repeat_changes_nothing_and_a_gap_is_refused(stack):
    api, task = stack.api, await stack.api.open_task()
    assert code_of(await api.publish(task, 2, [delta("b")])) == (409, "batch_gap")
    for number, events in [
        (1, [delta("a")]),
        (1, [delta("x")]),
        (2, []),
        (2, [delta("b")]),
        (3, []),
        (4, [delta("c")]),
    ]:
        assert (await api.publish(task, number, events))[0] == 200
    assert code_of(await api.publish(task, 6, [])) == (409, "batch_gap")
    assert await api.publish(await api.open_task(), 1, [delta("")]) == (200, {"status": "running", "batch": 1})
    for events in ([DONE], [DONE | {"status": "failed"}]):
        assert await api.publish(task, 5, events) == (200, {"status": "completed", "batch": 5})
    assert await api.publish(task, 6, [delta("late")]) == (200, {"status": "completed", "batch": 5})
    assert types_of(events := await api.events(task)) == ["queued", "start", "delta", "done"]
    assert text_of(events) == "abc"


@pytest.mark.parametrize(
    ("event", "named"),
    [
        ("text", "is an object"),
        ({"type": "start", "attempt": 2}, "'start' is unknown"),
        ({"type": "delta"}, "`text`"),
        ({"type": "delta", "text": 1}, "$.text"),
        ({"type": "tool_run", "callId": "c", "output": 1}, "no field 'output'"),
        ({"type": "tool_call", "index": 0}, "callId"),
        ({"type": "tool_call", "index": 1, "callId": "c"}, "skips a number"),
        ({"type": "usage", "usage": {"inputTokens": -1, "outputTokens": 0}}, "negative"),
        ({"type": "done", "status": "running"}, "$.status"),
        ({"type": "done", "providerData": {"x": "x" * 300_000}}, "providerData"),
    ],
)
async def test_a_bad_event_is_refused_by_name_and_changes_nothing(stack, event, named):
    task = await stack.api.open_task()
    status, refusal = await stack.api.publish(task, 1, [delta("never"), event])
    assert (status, refusal["error"]["code"]) == (422, "invalid_event")
    assert named in refusal["error"]["message"]
    await stack.api.publish(task, 1, [delta("only"), DONE])
    assert (await stack.api.get(task))["text"] == "only"


async def test_what_cannot_be_published_says_why(stack):
    api, task = stack.api, await stack.api.open_task()
    for body in (
        {},
        {"publish": True, "request": {}},
        {"publish": True, "upstream": "u"},
        {"request": {}, "startWithin": 5},
    ):
        assert code_of(await api.call("POST", "/v1/tasks", body)) == (422, "invalid_request")
    assert code_of(await api.publish(await api.submit({}), 1, [DONE])) == (409, "not_published")
    assert code_of(await api.publish(task, 0, [])) == (422, "invalid_request")
    assert code_of(await api.publish(task, 1, [DONE, delta("x")])) == (422, "invalid_event")
    assert code_of(await api.publish(task, 1, [delta("x")] * 5001)) == (413, "too_many_events")
    assert (await api.publish(task, 1, [delta("mine")], publisher="a"))[0] == 200
    assert code_of(await api.publish(task, 2, [delta("theirs")], publisher="b")) == (409, "conflict")


async def test_each_batch_of_a_request_has_its_own_outcome_and_needs_its_own_right(stack):
    mine, broken, elsewhere = [await stack.api.open_task(channel=name) for name in ("mine", "mine", "other")]
    rivals = await stack.api.using(OTHER_KEY).open_task(channel="mine")
    sent = [(mine, delta("a")), (broken, {}), (elsewhere, delta("b")), (rivals, delta("c"))]
    batches = [{"taskId": task["taskId"], "batch": 1, "events": [event]} for task, event in sent]

    async def outcomes(**claims):
        _, replies = await stack.api.using(token(scopes=["publish"], **claims)).call("POST", "/v1/events", batches)
        return [reply.get("status") or reply["refused"]["code"] for reply in replies]

    assert await outcomes(channel="mine") == ["running", "invalid_event", "task_not_found", "task_not_found"]
    assert await outcomes(taskId=mine["taskId"]) == ["running", "forbidden", "forbidden", "forbidden"]
    assert [(await stack.api.get(task))["text"] for task in (mine, broken, elsewhere)] == ["a", "", ""]
    assert code_of(
        await stack.api.using(token(channel="mine", scopes=["submit"])).call("POST", "/v1/tasks", {"publish": True})
    ) == (403, "forbidden")


async def test_a_cancel_ends_the_publishers_wait_and_the_task_has_usage(stack):
    task = await stack.api.open_task()
    usage = {"type": "usage", "usage": {"inputTokens": 10, "outputTokens": 0}}
    await stack.api.publish(task, 1, [usage])
    for number in range(2, 12):
        await stack.api.publish(task, number, [delta("word " * 400)])
    waiting = asyncio.create_task(stack.api.call("GET", f"/v1/tasks/{task['taskId']}/status?wait=30"))
    await until(
        lambda: any(
            stack.redis.client.hget(key, "listeners") for key in stack.redis.client.keys(f"*task:{task['taskId']}")
        )
    )

    stopped = await stack.gateways[1].api.cancel(task)

    assert await asyncio.wait_for(waiting, 10) == (200, {"status": "cancelled", "batch": 11})
    assert (await stack.api.publish(task, 12, [delta("late")]))[1]["status"] == "cancelled"
    assert (stopped["usage"]["inputTokens"], stopped["usage"]["estimated"]) == (10, True)
    assert stopped["usage"]["outputTokens"] == pytest.approx(20_000 * 0.17, rel=0.01)


async def test_silence_fails_a_task_and_empty_batches_keep_one_alive_without_watching_it(stack):
    kept, unwatched = await stack.api.open_task(), await stack.api.open_task(cancelIfUnwatchedFor=1)
    later, silent = await stack.api.open_task(startWithin=600), await stack.api.open_task()
    await stack.api.publish(silent, 1, [delta("half")])
    waiting = asyncio.create_task(stack.api.call("GET", f"/v1/tasks/{unwatched['taskId']}/status?wait=30"))
    ending = asyncio.create_task(stack.api.finished(silent))
    while not (await asyncio.wait([ending], timeout=0.5))[0]:
        for task in (kept, unwatched):
            await stack.api.publish(task, 1, [])

    assert (ending.result()["error"]["code"], ending.result()["text"]) == ("publisher_lost", "half")
    assert (await stack.api.publish(silent, 2, []))[1]["error"]["code"] == "publisher_lost"
    assert [(await stack.api.get(task))["status"] for task in (kept, later)] == ["running", "running"]
    assert (await waiting)[1]["status"] == "cancelled"
    assert (await stack.api.get(unwatched))["cancelReason"] == "unwatched"


async def test_large_events_pass_whole_even_if_two_gateways_take_the_same_batch_at_once(stack):
    task, text, file = await stack.api.open_task(), "é" * 700_000, {"mediaType": "image/png", "url": "A" * 3_000_000}
    live = await stack.api.open(task)
    events = [delta(text), {"type": "data", "name": "file", "data": file}, *[{"type": "data", "name": "n"}] * 900, DONE]
    replies = await asyncio.gather(*(gateway.api.publish(task, 1, events) for gateway in stack.gateways))
    assert replies == [(200, {"status": "completed", "batch": 1})] * 2
    for seen in (await live.rest(), await stack.api.events(task)):
        assert (text_of(seen), [event["data"] for event in seen if event["type"] == "data"]) == (
            text,
            [file] + [None] * 900,
        )


async def test_a_snapshot_takes_text_back_and_keeps_the_tasks_step(stack):
    task = await stack.api.open_task(step=3, metadata="mine")
    await stack.api.publish(task, 1, [delta("rude"), {"type": "snapshot", "text": "kind", "step": 9}, delta("!"), DONE])
    stored = await stack.api.get(task)
    assert (stored["text"], stored["step"], stored["metadata"]) == ("kind!", 3, "mine")


async def test_limits_hold_while_a_task_is_published_and_its_webhook_comes(start):
    hook = f'[webhooks.acme]\nurl = "ORIGIN/hook"\nsecret = "{SECRET}"'
    stack = await start(toml=hook, max_answer_bytes=3_000_000, max_stored_bytes_per_token=1_000_000, **KEYED)
    page = stack.api.using(token(channel="c", scopes=["publish"]))
    for api, setting in ((page, "max_stored_bytes_per_token"), (stack.api, "max_answer_bytes")):
        task, before = await api.open_task(), bytes_stored(stack.redis)
        replies = [(await api.publish(task, number, [delta("x" * 200_000)]))[1] for number in range(1, 30)]
        assert setting in replies[-1]["error"]["message"]
        assert bytes_stored(stack.redis) - before < (2_000_000 if api is page else 5_000_000)
    await until(lambda: len(stack.upstream.others) == 2)
    assert {json.loads(call.body)["error"]["code"] for call in stack.upstream.others} == {"answer_too_large"}


async def test_under_a_name_an_empty_batch_cannot_hide_a_lost_one(stack):
    task = await stack.api.open_task()
    await stack.api.publish(task, 1, [], publisher="one")
    status, refusal = await stack.api.publish(task, 2, [{"type": "delta", "text": "second"}], publisher="one")
    assert (status, refusal["error"]["code"]) == (409, "batch_gap")
