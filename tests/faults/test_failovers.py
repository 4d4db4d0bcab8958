"""A failover loses nothing that was acknowledged, and repeats nothing."""

import asyncio
import signal

import pytest

from tests.support.api import types_of
from tests.support.cluster import Cluster, command
from tests.support.processes import until
from tests.support.redis import fail_over, start_replica, start_sentinel
from tests.support.samples import sse
from tokentee import AsyncClient

AGENT = {"upstream_kind": "sse", "worker_concurrency": 20}


async def acts(call):
    await asyncio.sleep(0.2)
    call.write(sse({"type": "delta", "text": "acted"}, {"type": "done"}))
    call.end()


async def assert_each_runs_once(stack, failover):
    """200 tasks are queued before it, and more are submitted all through it."""
    acknowledged = []

    async def submit():
        case = stack.upstream.case(acts)
        status, task = await stack.api.call("POST", "/v1/tasks", {"request": case.request})
        assert status in (202, 503), task
        acknowledged.extend([(case, task)] * (status == 202))

    await asyncio.gather(*(submit() for _ in range(200)))
    failing, submits = asyncio.create_task(failover()), []
    while not (failing.done() and len(submits) >= 100):
        submits.append(asyncio.create_task(submit()))
        await asyncio.sleep(0.03)
    await asyncio.gather(failing, *submits)

    assert len(acknowledged) > 200 + len(submits) * 0.8
    for case, task in acknowledged:
        ended = await stack.api.finished(task)
        assert (ended["error"], ended["text"], ended["attempt"], len(case.calls)) == (None, "acted", 1, 1)


async def test_a_planned_failover_with_sentinel(start, tmp_path):
    stack = await start(gateways=0, workers=0, **AGENT)
    stack.own(await start_replica(tmp_path, stack.redis))
    sentinel = stack.own(await start_sentinel(tmp_path, stack.redis))
    stack.settings["redis_url"] = f"redis+sentinel://127.0.0.1:{sentinel.port}/chat"
    await asyncio.gather(stack.add_gateway(), stack.add_worker(), stack.add_worker())
    await assert_each_runs_once(stack, lambda: fail_over(sentinel))


async def test_a_planned_and_a_forced_failover_in_a_cluster(start, tmp_path):
    async with Cluster(tmp_path, replicas=True) as cluster:
        stack, replicas = await start(workers=2, redis_url=cluster.url, **AGENT), cluster.nodes[3:]

        async def failovers():
            causes = (
                lambda: command(replicas[0], "FAILOVER"),
                lambda: command(replicas[1], "FAILOVER", "TAKEOVER"),
            )
            for replica, cause in zip(replicas, causes, strict=False):
                cause()
                await until(replica.is_primary, 40)

        await assert_each_runs_once(stack, failovers)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
async def test_losing_the_replica_stops_neither_tokens_nor_submits(start, tmp_path, how):
    stack = await start(gateways=0, workers=0)
    replica = stack.own(await start_replica(tmp_path, stack.redis))
    await asyncio.gather(stack.add_gateway(), stack.add_worker())
    case = stack.upstream.case()
    stream, call = await stack.api.open(await stack.api.submit(case)), await case.call()

    replica.signal(how)
    submit = asyncio.create_task(stack.api.submit(stack.upstream.says("alone")))
    call.text("unhindered")
    await stream.until_text("unhindered")

    assert not submit.done()
    assert (await stack.api.finished(await submit))["text"] == "alone"
    assert "A replica of Redis does not answer" in stack.gateways[0].output


async def test_tokens_do_not_wait_behind_an_ending_that_waits_for_the_replica(start, tmp_path):
    """Two answers share a channel's stream and a publisher. The replica is given up on only after these tokens."""
    stack = await start(gateways=0, workers=0)
    replica = stack.own(await start_replica(tmp_path, stack.redis))
    gateway = await stack.add_gateway()
    async with AsyncClient(stack.api.url) as client, client.publish(channel="both") as other:
        async with client.publish(channel="both") as ending:
            channel = await stack.api.open("/v1/channels/both/events")
            own = await stack.api.open({"taskId": ending.task_id})
            replica.signal(signal.SIGSTOP)
            await ending.text("last")
            await ending.send({"type": "done"})
            await own.until_text("last")
            for piece in ("one", "two"):
                await other.text(piece)
                await channel.until(lambda event, piece=piece: event.get("text") == piece)
            assert ending.status == "running"
            assert "does not answer" not in gateway.output
        await own.until("done")
        assert "does not answer" in gateway.output
    assert types_of(channel.events).count("done") == 1
