"""Workers that die, freeze or are replaced."""

import asyncio
import signal
from functools import partial

from tests.support.api import types_of
from tests.support.processes import until
from tests.support.proxy import Proxy


async def half_answered(stack):
    """A task whose first call has said "first ", on the only worker so far."""
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    call, stream = await case.call(), await stack.api.open(task)
    call.text("first ")
    await stream.until("delta")
    return case, task, stream


async def finish_second_call(case, stream):
    call = await case.call(1)
    call.text("second")
    call.finish()
    events = await stream.rest()
    assert types_of(events) == ["queued", "start", "delta", "waiting", "snapshot", "start", "delta", "done"]
    assert (stream.text, events[-1]["status"], events[5]["attempt"]) == ("second", "completed", 2)


async def test_a_killed_workers_task_restarts_behind_a_snapshot(start):
    stack = await start(lease=600)  # It is noticed by its connections, and not by its lease.
    case, _, stream = await half_answered(stack)
    await stack.add_worker()
    stack.workers[0].kill()
    await finish_second_call(case, stream)


async def test_a_worker_that_is_frozen_or_briefly_cut_off_keeps_its_lease(start):
    stack = await start(workers=0, lease=600)
    async with Proxy(stack.redis.port) as proxy:
        await stack.add_worker(redis_url=proxy.url)
        case, _, stream = await half_answered(stack)
        await stack.add_worker()
        for begin, end, seconds in (
            (partial(stack.workers[0].signal, signal.SIGSTOP), partial(stack.workers[0].signal, signal.SIGCONT), 3),
            (proxy.refuse, proxy.heal, 0.4),
        ):
            begin()
            await asyncio.sleep(seconds)
            end()
            case.calls[0].text("more ")
            await stream.until_text(case.calls[0].sent_text)
        case.calls[0].finish()
        assert ("waiting" in types_of(await stream.rest()), len(case.calls)) == (False, 1)


async def test_time_in_which_nothing_ran_does_not_count(start):
    stack = await start(lease=1.5, orphan_timeout=30, queue_timeout=30, worker_concurrency=1)
    case, task, _ = await half_answered(stack)
    queued = await stack.api.submit(stack.upstream.says("waited"))
    for process in (*stack.gateways, *stack.workers):
        process.kill()
    (pulse,) = stack.redis.client.keys("*:pulse")
    stack.redis.client.hincrby(pulse, "offset", 40_000)  # To the scripts, 40 s have passed.

    gateway = await stack.add_gateway()
    await until(lambda: int(stack.redis.client.hget(pulse, "last")) > int(stack.redis.client.hget(pulse, "calm")) > 0)
    await stack.add_worker()
    (await case.call(1)).finish()
    assert [(await gateway.api.finished(each))["status"] for each in (task, queued)] == ["completed"] * 2


async def test_a_call_with_remote_tools_is_not_repeated(start):
    toml = "".join(f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "ORIGIN"\n' for kind in ("responses", "anthropic"))
    stack = await start(toml=toml)
    asked = [
        ("responses", {"tools": [{"type": "mcp", "server_url": "https://example.com"}]}),
        ("anthropic", {"mcp_servers": [{"type": "url", "url": "https://example.com", "name": "shop"}]}),
        ("anthropic", {"tools": [{"name": "tide"}, {"type": "web_search_20250305", "name": "web_search"}]}),
    ]
    cases = [stack.upstream.case() for _ in asked]
    tasks = [
        await stack.api.submit(case.request | more, upstream=kind)
        for case, (kind, more) in zip(cases, asked, strict=True)
    ]
    await asyncio.gather(*(case.call() for case in cases))
    stack.workers[0].kill()
    await stack.add_worker()
    await cases[2].call(1)
    assert [(await stack.api.finished(task))["error"]["code"] for task in tasks[:2]] == ["worker_lost"] * 2
    assert [len(case.calls) for case in cases] == [1, 1, 2]


async def test_a_zombies_writes_never_appear(start):
    stack = await start(lease=2)
    case, task, stream = await half_answered(stack)
    await stack.add_worker()
    stack.workers[0].signal(signal.SIGSTOP)
    case.calls[0].text("ZOMBIE")
    await case.call(1)
    stack.workers[0].signal(signal.SIGCONT)
    await case.calls[0].wait_closed()
    await finish_second_call(case, stream)
    stack.workers[1].kill()
    assert (await stack.api.finished(await stack.api.submit(stack.upstream.says("revived"))))["text"] == "revived"
    assert (await stack.api.get(task))["text"] == "second"


async def test_a_worker_that_nobody_replaced_may_renew_late(start):
    stack = await start(lease=1)
    case, _, stream = await half_answered(stack)
    stack.workers[0].signal(signal.SIGSTOP)

    def is_overdue():
        leases = [score for _, score in stack.redis.client.zscan_iter(*stack.redis.client.keys("*:leases"))]
        return max(leases) - min(leases) > 2000

    await until(is_overdue)
    stack.workers[0].signal(signal.SIGCONT)
    case.calls[0].text("and last")
    case.calls[0].finish()
    await stream.rest()
    assert (stream.text, len(case.calls)) == ("first and last", 1)


async def test_attempts_are_bounded(start):
    stack = await start(lease=1.5, max_attempts=2)
    case, _, stream = await half_answered(stack)
    for attempt in (0, 1):
        await case.call(attempt)
        await stack.add_worker()
        stack.workers[attempt].kill()
    assert ((await stream.rest())[-1]["error"]["code"], len(case.calls)) == ("worker_lost", 2)


async def test_a_call_that_may_not_restart_fails_with_its_text(start):
    stack = await start(lease=1.5, upstream_restart="false")
    case, task, stream = await half_answered(stack)
    await stack.add_worker()
    stack.workers[0].kill()
    assert (await stream.rest())[-1]["error"]["code"] == "worker_lost"
    assert ((await stack.api.get(task))["text"], len(case.calls)) == ("first ", 1)


async def test_with_no_worker_left_tasks_still_end_and_nothing_stays_in_redis(start):
    stack = await start(lease=1.5, orphan_timeout=1, queue_timeout=2, log_retention=0.5, task_retention=1)
    api, client = stack.api, stack.redis.client

    async def refuse(call):
        call.reply(400, {"error": {"message": "no"}})

    for case in (stack.upstream.says("never viewed"), stack.upstream.case(refuse)):
        await api.submit(case, channel="c", msgId=case.marker, cancelIfUnwatchedFor=30)
    await api.cancel(await api.submit(stack.upstream.case(), msgId="cancelled"))
    await api.call("POST", "/v1/channels/c/messages/early/cancel")
    channel = await api.open("/v1/channels/c/events")
    _, task, crashed = await half_answered(stack)
    await until(lambda: len(client.keys("*:task:*")) == 1)
    assert (await api.get(task))["text"] == "first "

    stack.workers[0].kill()
    unclaimed = await api.open(await api.submit(stack.upstream.case(), channel="c"))

    assert (await crashed.rest())[-1]["error"]["code"] == "worker_lost"
    assert (await unclaimed.rest())[-1]["error"]["code"] == "queue_timeout"
    channel.close()
    own = {"clock", "pulse", "leases", "notices", "upstreams", "announced", "offered:default", "left:default"}
    own |= {"indexed", "applied", "hooksKnown"}
    await until(lambda: {key.split(":", 3)[3] for key in client.scan_iter() if ":usage:" not in key} <= own)
    stack.gateways[0].signal(signal.SIGTERM)
    await stack.gateways[0].exited()
    assert all(client.ttl(key) > 0 for key in client.scan_iter())


async def test_on_sigterm_a_worker_finishes_what_it_can_and_hands_over_the_rest(start):
    stack = await start(drain_timeout=4)
    quick, _, quick_stream = await half_answered(stack)
    slow, _, slow_stream = await half_answered(stack)
    old = stack.workers[0]
    await stack.add_worker()
    old.signal(signal.SIGTERM)
    await until(lambda: "draining" in old.output)
    fresh = [stack.upstream.case() for _ in range(6)]
    await asyncio.gather(*map(stack.api.submit, fresh))
    quick.calls[0].finish()

    assert types_of(await quick_stream.rest()) == ["queued", "start", "delta", "done"]
    await finish_second_call(slow, slow_stream)
    assert await old.exited() == 0
    assert [(len(case.calls), case.calls[0].closed.is_set()) for case in fresh] == [(1, False)] * 6
