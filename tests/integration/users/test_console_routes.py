"""The routes that only the console needs."""

import asyncio

import pytest

from tests.integration.access.credentials import OTHER_KEY
from tests.integration.users.helpers import new_name, spends
from tests.support.processes import until


async def test_spenders_are_ranked_within_their_tenant_until_they_are_erased(shared):
    async def spenders(api):
        users = (await api.call("GET", "/v1/usage/users"))[1]["users"]
        return [(each["user"], each["totalTokens"], sum(each["byDay"].values())) for each in users]

    rival = shared.api.using(OTHER_KEY)
    for api, user, count in [
        (shared.api, "ann", 5),
        (shared.api, "b/ob", 8),
        (shared.api, "ann", 5),
        (rival, "ann", 1),
    ]:
        await api.finished(await api.submit(spends(shared, 0, count), user=user))

    await until(lambda: same(spenders(shared.api), [("ann", 10, 10), ("b/ob", 8, 8)]))
    await shared.api.call("DELETE", "/v1/users/ann")
    assert await spenders(shared.api) == [("b/ob", 8, 8)]
    await until(lambda: same(spenders(rival), [("ann", 1, 1)]))


async def test_a_steady_spender_outranks_those_who_lead_for_one_day(stack):
    await stack.api.finished(await stack.api.submit(spends(stack, 0, 1), user="once"))
    (today,) = await until(lambda: stack.redis.client.keys("*:spenders:*"))
    prefix, _, day = today.rpartition(":")
    for ago in range(1, 21):
        leaders = {f"leader-{ago}-{number}": 1000 + number for number in range(300)}
        stack.redis.client.zadd(f"{prefix}:{int(day) - ago}", leaders | {"steady": 100})

    users = (await stack.api.call("GET", "/v1/usage/users"))[1]["users"]
    assert [user["totalTokens"] for user in users] == [2000] + [1299] * 9
    assert (users[0]["user"], len(users[0]["byDay"])) == ("steady", 20)


async def same(found, wanted):
    return await found == wanted


async def test_tasks_are_read_by_their_ids_and_only_by_their_tenant(shared):
    ids = [(await shared.api.submit(shared.upstream.says("hi")))["taskId"] for _ in range(3)]
    query = {"taskId": ",".join([*ids, "0" * 32])}

    _, ours = await shared.api.call("GET", "/v1/tasks", params=query)
    _, theirs = await shared.api.using(OTHER_KEY).call("GET", "/v1/tasks", params=query)

    assert ([task["taskId"] for task in ours["tasks"]], theirs["tasks"]) == (ids, [])


async def test_a_channel_is_paged_from_its_newest_task(shared):
    channel, listed, after = new_name("chat"), [], ""
    ids = [(await shared.api.open_task(channel=channel))["taskId"] for _ in range(5)]
    while after is not None:
        _, page = await shared.api.call("GET", f"/v1/channels/{channel}?order=newest&limit=2&after={after}")
        listed, after = listed + [task["taskId"] for task in page["tasks"]], page["next"]
    assert listed == ids[::-1]


async def test_a_finished_tasks_timeline_has_its_waits_and_no_text(shared):
    task = await shared.api.submit(case := shared.upstream.case())
    (await case.call()).reply(503)
    (call := await case.call(1)).text("private", " words")
    call.finish()
    finished = await shared.api.finished(task)

    timeline = (await shared.api.call("GET", f"/v1/tasks/{task['taskId']}/timeline"))[1]["timeline"]

    times = [moment.pop("at") for moment in timeline]
    assert (times, times[0], times[-1]) == (sorted(times), finished["createdAt"], finished["finishedAt"])
    assert timeline == [
        {"type": "queued"},
        {"type": "start", "attempt": 1},
        {"type": "waiting", "reason": "retry", "status": 503, "until": timeline[2]["until"]},
        {"type": "output"},
        {"type": "done"},
    ]


@pytest.mark.parametrize(
    "path", ["tasks?taskId=x", f"tasks?taskId={'0' * 32}&user=a", "channels/c?order=x", "usage/users?days=93"]
)
async def test_a_query_that_is_not_understood_is_refused(shared, path):
    assert (await shared.api.call("GET", f"/v1/{path}"))[0] == 422


async def test_markdown_has_limits_that_leave_room_for_other_tenants(shared):
    async def status(texts, api=shared.api):
        return (await api.call("POST", "/v1/markdown", texts))[0]

    assert (await status(["a"] * 51), await status(["a" * 50_001] * 2)) == (422, 413)
    calls = [asyncio.create_task(status(["![" * 2000])) for _ in range(24)]
    await until(lambda: any(call.done() and call.result() == 503 for call in calls))
    assert await status(["a"], shared.api.using(OTHER_KEY)) == 200
    assert set(await asyncio.gather(*calls)) == {200, 503}
