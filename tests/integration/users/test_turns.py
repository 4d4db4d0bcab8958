"""onBusy"""

import asyncio

import pytest

from tests.integration.access.credentials import KEY, refusal
from tests.integration.users.helpers import new_name, page, try_submit
from tests.support.api import types_of
from tests.support.processes import until
from tokentee import AsyncClient


async def test_reject_minds_only_other_bubbles(shared):
    browser, case = page(shared), shared.upstream.case()
    first = await browser.submit(case, msgId="a", onBusy="reject")
    step = await browser.submit(case, msgId="a", step=1, onBusy="reject")
    assert (await try_submit(browser, case, msgId="b", onBusy="reject"))["code"] == "channel_busy"
    async with await browser.request(
        "POST", "/v1/chat/completions", {"X-On-Busy": "reject"}, json=case.request
    ) as reply:
        code = (await reply.json())["error"]["code"]
        assert (reply.status, code, reply.headers["x-should-retry"]) == (409, "channel_busy", "false")
    await asyncio.gather(browser.cancel(first), browser.cancel(step))
    await browser.cancel(await browser.submit(case, msgId="b", onBusy="reject"))


async def test_of_many_submits_at_once_one_finds_the_channel_free(shared):
    channel, case = new_name("chat"), shared.upstream.case()
    tries = (try_submit(page(shared, number, channel=channel), case, onBusy="reject") for number in range(20))
    assert sum("taskId" in reply for reply in await asyncio.gather(*tries)) == 1
    await shared.api.call("DELETE", f"/v1/channels/{channel}")


async def test_queued_tasks_start_one_at_a_time_in_order(shared):
    browser, cases = page(shared), [shared.upstream.case() for _ in range(4)]
    tasks = [await browser.submit(case, onBusy="queue") for case in cases]
    assert [task["waiting"] for task in tasks] == [None, *[{"reason": "channel"}] * 3]
    await browser.cancel(tasks[1])
    for number in (0, 2, 3):
        call = await cases[number].call()
        assert [(await browser.get(task))["status"] for task in tasks[max(2, number + 1) :]] == ["queued"] * min(
            2, 3 - number
        )
        call.finish()
    assert types_of(await browser.events(tasks[3])) == ["queued", "waiting", "start", "done"]
    assert cases[1].calls == []


async def test_waiting_for_a_turn_is_not_timed_out_and_outlasts_a_lost_task(start):
    stack = await start(queue_timeout=0.5)
    first = await stack.api.submit(running := stack.upstream.case(), channel="c")
    behind = await stack.api.submit(stack.upstream.says("later"), channel="c", onBusy="queue")
    await running.call()
    assert (await stack.api.call("GET", "/v1/activity"))[1]["queued"] == 1
    stack.workers[0].kill()
    late = await stack.api.submit(stack.upstream.case())
    assert (await stack.api.finished(late))["error"]["code"] == "queue_timeout"
    assert (await stack.api.get(behind))["status"] == "queued"

    redis = stack.redis.client
    redis.delete(*redis.keys(f"*:task:{first['taskId']}"))
    await stack.add_worker()
    redis.zadd(redis.keys("*:waiting")[0], {behind["taskId"]: 0})  # Its next check is due now.
    assert (await stack.api.finished(behind))["text"] == "later"


async def test_interrupt_stops_every_other_bubble_and_its_next_steps(shared):
    channel, running, waiting = new_name("chat"), shared.upstream.case(), shared.upstream.case()
    browser = page(shared, channel=channel)
    earlier = [await browser.submit(running, msgId="a")]
    earlier += [await browser.submit(waiting, onBusy="queue") for _ in range(60)]
    call = await running.call()
    without_cancel = page(shared, channel=channel, scopes=["submit", "read"])
    assert (await try_submit(without_cancel, waiting, onBusy="interrupt"))["code"] == "forbidden"

    new = await browser.submit(latest := shared.upstream.case(), onBusy="interrupt")

    await call.wait_closed()
    assert {(await browser.get(task))["cancelReason"] for task in earlier} == {"interrupted"}
    assert (await browser.submit(waiting, msgId="a", step=1, onBusy="interrupt"))["status"] == "cancelled"
    (await latest.call()).finish()
    assert ((await browser.finished(new))["status"], waiting.calls) == ("completed", [])


async def test_a_publishers_code_starts_when_its_turn_comes(shared):
    channel, began = new_name("chat"), []

    async def agent(name):
        began.append(name)
        yield name

    async def block(client):
        async with client.publish(channel=channel, on_busy="queue") as answer:
            began.append("block")
            await answer.text("block")

    first = await shared.api.submit(case := shared.upstream.case(), channel=channel)
    async with AsyncClient(shared.api.url, KEY) as client:
        run, unwanted = [await client.run(agent(name), channel=channel, on_busy="queue") for name in ("run", "never")]
        blocking = asyncio.create_task(block(client))
        by_hand = await shared.api.open_task(channel=channel, onBusy="queue")
        _, reply = await shared.api.publish(by_hand, 1, [{"type": "delta", "text": "early"}])
        assert reply["error"]["code"] == "not_started"
        await client.cancel(by_hand["taskId"])
        await client.cancel(unwanted)
        await until(lambda: case.calls)
        assert began == []
        await shared.api.cancel(first)
        assert (await client.wait(run)).text == "run"
        await blocking
    assert began == ["run", "block"]


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [("/v1/tasks", {"request": {}, "onBusy": "wait"}, {}), ("/v1/chat/completions", {}, {"X-On-Busy": "wait"})],
)
async def test_an_unknown_choice_is_refused(shared, path, body, headers):
    assert await refusal(shared.api, "POST", path, body, headers=headers) == (422, "invalid_request")
