"""Storage, memory and open files each have a budget, past which one caller is refused and the others carry on."""

import asyncio
import json

from tests.integration.access.credentials import KEYED, OTHER_KEY, refusal, token
from tests.support.api import Api, new_session
from tests.support.monitor import bytes_stored
from tests.support.processes import TOKENTEE, until

MIB = 1 << 20


async def fill(api, body):
    """Submits until it is refused. Returns the tasks, and the error."""
    tasks = []
    while (reply := await api.call("POST", "/v1/tasks", body(len(tasks))))[0] == 202:
        tasks.append(reply[1])
    assert reply[0] == 429
    return tasks, reply[1]["error"]


async def assert_served(stack, api):
    assert (await api.finished(await api.submit(stack.upstream.says("served"))))["text"] == "served"


async def test_a_token_cannot_fill_redis(start):
    stack = await start(user_requests_per_minute=100_000, **KEYED)
    page, before = stack.api.using(token(channel="c")), bytes_stored(stack.redis)
    await page.call("POST", "/v1/channels/c/messages/m/cancel")

    def step(number):
        return {"request": {}, "msgId": "m", "step": number, "metadata": "x" * 65_000}

    tasks, error = await fill(page, step)
    assert (error["code"], "max_stored_bytes_per_token" in error["message"]) == ("storage_full", True)
    assert bytes_stored(stack.redis) - before < 140 * MIB
    for api in (stack.api, stack.api.using(token(channel="another")), stack.api.using(OTHER_KEY)):
        await assert_served(stack, api)
    for task in tasks[:2]:
        await stack.api.call("DELETE", f"/v1/tasks/{task['taskId']}")
    assert await refusal(page, "POST", "/v1/tasks", step(9999)) == (202, None)


async def test_a_tenant_gets_half_of_a_redis_that_has_a_maxmemory(start):
    stack = await start(gateways=0, workers=0, **KEYED)
    stack.redis.client.config_set("maxmemory", 64 * MIB)
    await stack.add_gateway()
    tasks, error = await fill(stack.api, lambda _: {"request": {"prompt": "x" * MIB}})
    assert (len(tasks), "max_stored_bytes_per_tenant" in error["message"]) == (31, True)
    assert await refusal(stack.api.using(OTHER_KEY), "POST", "/v1/tasks", {"request": {}}) == (202, None)
    await stack.api.cancel(tasks[0])  # A finished task no longer keeps its request.
    assert await refusal(stack.api, "POST", "/v1/tasks", {"request": {"prompt": "x" * MIB}}) == (202, None)


async def test_storage_comes_free_as_tasks_expire(start):
    stack = await start(max_stored_bytes_per_tenant=50_000, task_retention=2, log_retention=1)
    body = {"request": stack.upstream.says("x" * 20_000).request}
    await stack.api.finished(await stack.api.submit(body["request"]))
    await fill(stack.api, lambda _: body)

    async def is_taken():
        return await refusal(stack.api, "POST", "/v1/tasks", body) == (202, None)

    await until(is_taken)


async def test_large_requests_share_a_budget_that_small_ones_and_other_tenants_pass(start):
    stack = await start(**KEYED)
    body = json.dumps({"request": stack.upstream.says("ok").request | {"image": "A" * 30 * MIB}}).encode()
    arrived = asyncio.Event()

    async def slowly():
        yield body[:1000]
        await arrived.wait()
        yield body[1000:]

    async def post(api, data):
        response = await api.request("POST", "/v1/tasks", {"Content-Length": str(len(body))}, data=data)
        return response.status, await response.json()

    posts = [asyncio.create_task(post(stack.api, slowly())) for _ in range(30)]
    await until(lambda: sum(each.done() for each in posts) == 27)
    for status, reply in (each.result() for each in posts if each.done()):
        assert (status, "max_gateway_request_bytes" in reply["error"]["message"]) == (503, True)
    await assert_served(stack, stack.api)
    assert (await post(stack.api.using(OTHER_KEY), body))[0] == 202
    arrived.set()
    assert sorted(status for status, _ in await asyncio.gather(*posts)) == [202] * 3 + [503] * 27


async def test_large_requests_all_arrive_over_a_slow_line_to_redis(start_behind_proxy):
    stack = await start_behind_proxy(workers=0)
    stack.proxy.bytes_per_second = 100e6 / 8
    large = [asyncio.create_task(stack.api.submit({"image": "A" * 5 * MIB})) for _ in range(10)]
    await until(lambda: stack.redis.client.keys("*:job:*"))
    await stack.api.submit({})
    assert not any(each.done() for each in large)
    assert {task["status"] for task in await asyncio.gather(*large)} == {"queued"}


async def test_a_worker_holds_only_so_many_large_requests(start):
    stack = await start(max_worker_request_bytes=3 * MIB)
    large = stack.upstream.case()
    tasks = [await stack.api.submit(large.request | {"image": "A" * MIB}) for _ in range(4)]
    await large.call(1)
    await assert_served(stack, stack.api)
    assert len(large.calls) == 2
    for number in range(4):
        (await large.call(number)).finish()
    assert [(await stack.api.finished(task))["status"] for task in tasks] == ["completed"] * 4


async def test_a_gateway_that_is_out_of_files_says_so_and_keeps_room_for_probes_and_redis(start):
    limited = ["sh", "-c", 'ulimit -n 400; exec "$@"', "sh", *TOKENTEE]
    stack = await start(program=limited)
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    responses = []
    for _ in range(12):
        responses += await asyncio.gather(*(stack.api.request("GET", task["eventsUrl"]) for _ in range(50)))
    refused = [response for response in responses if response.status != 200]

    assert 150 < len(refused) < 400 and {response.status for response in refused} == {503}
    assert "ulimit -n" in (await refused[-1].json())["error"]["message"]
    assert stack.gateways[0].output.count("no room for more connections") == 1
    stack.redis.client.client_kill_filter(_type="normal", skipme=True)
    async with new_session() as session:
        probe = Api(stack.api.url, session)
        assert (await probe.call("GET", "/healthz"))[0] == 200
        await until(probe.ready)
        assert (await probe.cancel(task))["status"] == "cancelled"
    assert b'"cancelled"' in await responses[0].read()
