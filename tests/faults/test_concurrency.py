"""An upstream's `concurrency`."""

import asyncio
import itertools
import signal

from tests.integration.access.credentials import KEYED, OTHER_KEY
from tests.support.cluster import Cluster
from tests.support.processes import until


class Counted:
    """A case whose calls take a moment. `most` is how many were open at once."""

    def __init__(self, upstream, seconds):
        self.most, self._open, self._seconds = 0, [], seconds
        self.case = upstream.case(self._answer)

    async def _answer(self, call):
        self._open = [each for each in self._open if not each.closed.is_set()] + [call]
        self.most = max(self.most, len(self._open))
        call.text("word")
        await asyncio.sleep(self._seconds)
        self._open = [each for each in self._open if each is not call]
        call.finish()


async def test_a_fourth_call_is_never_open_while_workers_are_killed_and_replaced(start, tmp_path):
    async with Cluster(tmp_path) as cluster:
        stack = await start(gateways=2, workers=2, redis_url=cluster.url, upstream_concurrency=3, max_attempts=9)
        counted, tasks, numbers = Counted(stack.upstream, 0.3), [], itertools.count()

        async def keep_line_filled():
            for number in numbers:
                await until(lambda: len(tasks) < len(counted.case.calls) + 10, 60)
                tasks.append(await stack.gateways[number % 2].api.submit(counted.case, user=f"user-{number % 5}"))
                if number % 7 == 6:
                    await stack.api.cancel(tasks[max(0, len(counted.case.calls) - 1)])

        filling = asyncio.create_task(keep_line_filled())
        for worker, how in enumerate((signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)):
            calls = len(counted.case.calls)
            await until(lambda calls=calls: len(counted.case.calls) > calls + 6)
            stack.workers[worker].signal(how)
            await stack.add_worker()
        filling.cancel()
        ended = [await stack.api.finished(task) for task in tasks]
        assert {task["status"] for task in ended} <= {"completed", "cancelled"}
        assert (counted.most, max(task["attempt"] for task in ended) > 1) == (3, True)

        # No permit has been lost, and nothing of the line is left.
        held = stack.upstream.case()
        for task in [await stack.api.submit(held) for _ in range(3)]:
            await held.call(2)
            await stack.api.cancel(task)
        patterns = ("*:line:*", "*:lent:*", "*:permits:*", "*:rounds:*", "*:inLine:*", "*:aside:*", "*:updates")
        await until(lambda: not any(node.client.keys(pattern) for node in cluster.nodes for pattern in patterns))


async def test_tenants_and_then_users_take_turns_and_viewers_are_told_their_place(start, tmp_path):
    async with Cluster(tmp_path) as cluster:
        stack = await start(workers=2, redis_url=cluster.url, upstream_concurrency=1, **KEYED)
        await stack.api.submit(blocker := stack.upstream.case())
        call, cases, streams = await blocker.call(), {}, {}
        for name in ("ann 1", "ann 2", "ann 3", "bob 1", "bob 2", "rival 1"):
            api = stack.api.using(OTHER_KEY) if name == "rival 1" else stack.api
            cases[name] = stack.upstream.case()
            streams[name] = await api.open(await api.submit(cases[name], user=name.split()[0]))
            assert (await streams[name].until("waiting"))["reason"] == "queue"
        assert (await stack.api.call("GET", "/v1/activity"))[1]["queued"] == 5

        order = ["ann 1", "rival 1", "bob 1", "ann 2", "bob 2", "ann 3"]
        while order:
            for position, name in enumerate(order, 1):
                while streams[name].events[-1]["position"] != position:
                    await streams[name].until("waiting")
            assert not any(cases[name].calls for name in order)
            call.finish()
            call = await cases[order.pop(0)].call()


async def test_calls_to_a_fallback_count_against_its_own_concurrency(start):
    toml = '[upstreams.first]\nurl = "http://127.0.0.1:1"\nfallback = ["default"]\nconcurrency = 4\n'
    stack = await start(workers=2, toml=toml, upstream_concurrency=2)
    counted = Counted(stack.upstream, 0.1)
    tasks = [await stack.api.submit(counted.case, upstream=name) for name in ("first", "default") * 8]
    assert {(await stack.api.finished(task))["status"] for task in tasks} == {"completed"}
    assert counted.most == 2
    assert [row["requests"] for row in (await stack.api.call("GET", "/v1/usage"))[1]["usage"]] == [16]


async def test_tasks_in_the_line_time_out_or_are_run_when_the_limit_is_lifted(start):
    stack = await start(upstream_concurrency=1)
    impatient = await stack.add_gateway(queue_timeout=1)
    await stack.api.submit(blocker := stack.upstream.case())
    await blocker.call()
    waiting = await stack.api.submit(stack.upstream.says("ran"))
    late = await impatient.api.finished(await impatient.api.submit(stack.upstream.case()))
    assert (late["error"]["code"], "concurrency" in late["error"]["message"]) == ("queue_timeout", True)
    await stack.add_worker(upstream_concurrency=None)
    assert (await stack.api.finished(waiting))["text"] == "ran"
