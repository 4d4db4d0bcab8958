"""Redis goes away, loses replies, fills up or forgets."""

import asyncio
import signal

import pytest

from tests.support.api import types_of
from tests.support.processes import until
from tests.support.proxy import Proxy
from tests.support.redis import start_replica
from tokentee_core.store.connection.scripts import DIGESTS


async def watched(stack, **fields):
    case = stack.upstream.case()
    task = await stack.api.submit(case, channel="c", **fields)
    call, stream = await case.call(), await stack.api.open(task)
    call.text("one ")
    await stream.until("delta")
    return case, task, stream


async def is_unready(api):
    return not await api.ready()


async def assert_new_tasks_run(stack):
    await until(stack.api.ready)
    assert (await stack.api.finished(await stack.api.submit(stack.upstream.says("new"))))["text"] == "new"


@pytest.mark.parametrize(
    ("fault", "seconds"), [("refuse", 5), ("blackhole", 5), pytest.param("refuse", 30, marks=pytest.mark.slow)]
)
async def test_time_stands_still_while_redis_is_away(start_behind_proxy, fault, seconds):
    stack = await start_behind_proxy(
        workers=2, heartbeat=1, **{"lease": 2, "orphan_timeout": 1} if seconds < 30 else {}
    )
    case, _, stream = await watched(stack, cancelIfUnwatchedFor=1)
    call, channel = case.calls[0], await stack.api.open("/v1/channels/c/events")

    getattr(stack.proxy, fault)()
    outage = asyncio.create_task(asyncio.sleep(seconds))
    call.text("two ")
    await until(lambda: is_unready(stack.api))
    status, refusal = await stack.api.call("POST", "/v1/tasks", {"request": {}})
    assert (status, refusal["error"]["code"]) == (503, "redis_unavailable")
    call.text("three ")
    await outage
    stack.proxy.heal()

    await stream.until_text("one two three ")
    call.finish()
    await channel.until("done")
    assert set(types_of(await stream.rest())) == {"queued", "start", "delta", "done"}
    assert (channel.text, channel.events[-1]["status"], len(case.calls)) == (call.sent_text, "completed", 1)
    assert stream.comments >= 2
    await assert_new_tasks_run(stack)


async def test_a_cancel_reaches_a_worker_that_was_cut_off(start):
    stack = await start(workers=0)
    async with Proxy(stack.redis.port) as proxy:
        await stack.add_worker(redis_url=proxy.url)
        case, task, _ = await watched(stack)
        proxy.refuse()
        await stack.api.cancel(task)
        proxy.heal()
        await case.calls[0].wait_closed()
        case, task, _ = await watched(stack)
        await stack.api.cancel(task)
        await case.calls[0].wait_closed()


async def test_a_lost_reply_writes_nothing_twice(start_behind_proxy):
    stack = await start_behind_proxy()
    calls = {name: (DIGESTS[name].encode(), b"") for name in ("submit", "append")}
    calls |= {"claim": (DIGESTS["claim"].encode(), b"$32\r\n"), "put": (b"\nSET\r", b""), "get": (b"\nGET\r", b"")}
    for script, words in calls.items():
        case, swallowed = stack.upstream.case(), stack.proxy.swallow_reply(*words)
        task = await stack.api.submit(case, channel=script)
        call = await case.call()
        call.text("once")
        call.finish()
        events = await stack.api.events(task)
        assert swallowed.is_set()
        assert [(event["type"], event.get("text") or event.get("attempt")) for event in events] == [
            ("queued", None),
            ("start", 1),
            ("delta", "once"),
            ("done", None),
        ]
        assert (len(case.calls), len((await stack.api.call("GET", f"/v1/channels/{script}"))[1]["tasks"])) == (1, 1)


async def test_viewers_get_everything_when_redis_drops_a_slow_gateway(start):
    stack = await start(gateways=2)
    stack.redis.client.config_set("client-output-buffer-limit", "pubsub 64kb 0 0")
    case, task, stream = await watched(stack)
    stack.gateways[0].signal(signal.SIGSTOP)
    case.calls[0].text(*(f"{n:1000}" for n in range(12_000)))
    case.calls[0].finish()

    async def has_ended():
        return (await stack.gateways[1].api.get(task))["finishedAt"]

    await until(has_ended)
    assert len(stack.redis.client.pubsub_shardchannels()) == 2
    stack.gateways[0].signal(signal.SIGCONT)
    await stream.rest()
    assert stream.text == case.calls[0].sent_text


@pytest.mark.parametrize("how", ["restart", "flush"])
async def test_redis_comes_back_empty(start, how):
    stack = await start()
    case, _, stream = await watched(stack)
    channel = await stack.api.open("/v1/channels/c/events")
    await channel.until_text(stream.text)  # A viewer gets no `done` for a task that it has never seen.
    if how == "restart":
        stack.redis.kill()
        stack.redis.start()
    else:
        stack.redis.client.flushall()
        stack.redis.client.script_flush()

    for viewer in (stream, channel):
        assert (await viewer.until("done"))["error"]["code"] == "state_lost"
    assert await stream.next() is None
    await case.calls[0].wait_closed()
    await assert_new_tasks_run(stack)
    await stack.api.submit(stack.upstream.says("again"), channel="c")
    assert (await channel.until("done"))["status"] == "completed"


async def test_a_full_redis_refuses_submits_and_lets_answers_end(start):
    stack = await start()
    (case, _, stream), (other, task, _) = await watched(stack), await watched(stack)
    stack.redis.client.config_set("maxmemory", 1)
    status, refusal = await stack.api.call("POST", "/v1/tasks", {"request": {}})
    assert (status, "out of memory" in refusal["error"]["message"]) == (503, True)
    case.calls[0].text("two")
    case.calls[0].finish()
    assert ((await stream.rest())[-1]["status"], stream.text) == ("completed", "one two")
    await stack.api.cancel(task)
    await other.calls[0].wait_closed()
    stack.redis.client.config_set("maxmemory", 0)
    await assert_new_tasks_run(stack)


async def test_a_failover_that_loses_the_last_writes(start_behind_proxy, tmp_path):
    """The replica is promoted long before tokentee is sent to it, so tokentee takes it for lost and goes on alone."""
    stack = await start_behind_proxy(gateways=0, workers=0)
    replica = stack.own(await start_replica(tmp_path, stack.redis))
    await asyncio.gather(stack.add_gateway(), stack.add_worker())
    running, ended = await watched(stack), await watched(stack)
    await until(lambda: sum(map(replica.client.xlen, replica.client.keys("*:log:*"))) == 6)
    replica.client.replicaof("NO", "ONE")
    for case, _, stream in (running, ended):
        case.calls[0].text("lost ")
        await stream.until("delta")
    lost_id = running[2].events[-1]["id"]
    ended[0].calls[0].finish()
    await ended[2].rest()
    unknown = await watched(stack)

    stack.proxy.target_port = replica.port
    stack.redis.kill()

    case, task, stream = running
    await until(lambda: any("lost" in replica.client.get(key) for key in replica.client.keys("*:text:*")))
    case.calls[0].text("and found")
    case.calls[0].finish()
    assert ((await stream.rest())[-1]["status"], stream.text) == ("completed", "one lost and found")
    assert types_of(await stack.api.events(task, lost_id)) == ["snapshot", "done"]
    assert (await stack.api.finished(ended[1]))["error"]["code"] == "state_lost"
    assert (await unknown[2].rest())[-1]["error"]["code"] == "state_lost"
    await unknown[0].calls[0].wait_closed()
    await until(lambda: replica.client.keys(f"*:task:{unknown[1]['taskId']}"))
    assert (await stack.api.get(unknown[1]))["error"]["code"] == "state_lost"
    assert [len(each[0].calls) for each in (running, ended, unknown)] == [1, 1, 1]
    await assert_new_tasks_run(stack)


async def test_a_stalled_redis_pushes_back_on_the_upstream(start):
    stack = await start()
    case, _, stream = await watched(stack)
    call, before = case.calls[0], stack.workers[0].rss
    stack.redis.signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        for _ in range(600):
            call.text("x" * 100_000)
            await asyncio.wait_for(call.drain(), 1.5)
    assert stack.workers[0].rss - before < 20e6
    stack.redis.signal(signal.SIGCONT)
    call.finish()
    await stream.rest()
    assert stream.text == call.sent_text


async def test_processes_wait_for_a_redis_that_is_not_there_yet(start_behind_proxy):
    stack = await start_behind_proxy(gateways=0, workers=0)
    stack.proxy.refuse()
    gateway = asyncio.create_task(stack.add_gateway())
    await stack.add_worker()
    await stack.gateways[0].listening()
    assert (await stack.api.call("GET", "/healthz"))[0] == 200
    status, refusal = await stack.api.call("POST", "/v1/tasks", {"request": {}})
    assert (status, refusal["error"]["code"]) == (503, "redis_unavailable")
    stack.proxy.heal()
    await gateway
    await assert_new_tasks_run(stack)


async def test_a_large_request_on_a_slow_line_is_not_taken_for_a_dead_redis(start):
    stack = await start(workers=0)
    async with Proxy(stack.redis.port) as proxy:
        proxy.bytes_per_second = 2e6
        await stack.add_worker(redis_url=proxy.url)
        case = stack.upstream.says("seen")
        task = await stack.api.finished(await stack.api.submit(case.request | {"image": "A" * 9_000_000}))
    assert (task["text"], task["attempt"]) == ("seen", 1)
