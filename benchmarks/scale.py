"""What sizing a deployment needs: the memory of viewers, tasks and answers, and Redis's work for each token."""

import gc
import itertools
import time
from functools import partial

from benchmarks.load import ask_many, each, finish, stream, warm_up
from benchmarks.meters import KIB, MIB, Meter, percentile
from benchmarks.model import TOKENS, at_once, play
from benchmarks.report import Step
from benchmarks.systems import Tokentee
from tests.support.processes import until


async def idle_viewers(small, of_one_task):
    """Growth of one gateway's resident memory, which leaves out the kernel's socket buffers.

    Afterwards some of the viewers are sent an answer, to show that they were being served.
    """
    count = 200 if small else 15_000
    async with Tokentee() as system:
        gateway, redis = Meter(*system.stack.gateways), Meter(system.redis)
        await (await system.watch(await system.ask(at_once(1)))).complete()
        if of_one_task:
            answers = [await system.ask()] * count
            paths = [answer.path for answer in answers]
        else:
            answers = [system.model.answer() for _ in range(count)]
            paths = [f"/v1/channels/{answer.name}/events" for answer in answers]
        viewers = [system.viewer(answer) for answer in answers]
        before = gateway.memory(), redis.memory()
        await each(lambda number: viewers[number].open(system.port, paths[number]), range(count))
        after = gateway.memory(), redis.memory()
        sample = (
            answers[:1] if of_one_task else await each(lambda one: system.submit(one, channel=one.name), answers[::100])
        )
        for answer in sample:
            answer.send()
        await finish(sample, viewers[::100])
        for viewer in viewers:
            viewer.check()
    yield {
        "Watching": "one task" if of_one_task else "a channel each",
        "Viewers": count,
        "Gateway MiB": after[0] / MIB,
        "Gateway KiB/viewer": (after[0] - before[0]) / count / KIB,
        "Redis KiB/viewer": (after[1] - before[1]) / count / KIB,
    }


async def many_tasks(small):
    """Memory while tasks of five tokens are submitted and streamed, 50 at a time, with five seconds of retention."""
    batch = 40 if small else 10_000
    async with Tokentee(log_retention=5, task_retention=5) as system:
        gateway, worker, redis = Meter(*system.stack.gateways), Meter(*system.stack.workers), system.redis.client

        async def one(_):
            await (await system.submit_and_watch(system.model.answer(at_once(5)))).complete()

        def sample(tasks, rate=None):
            return {
                "Tasks": tasks,
                "Tasks/s": rate,
                "Gateway MiB": gateway.memory() / MIB,
                "Worker MiB": worker.memory() / MIB,
                "Redis MiB": redis.info("memory")["used_memory"] / MIB,
                "Redis keys": redis.dbsize(),
            }

        yield sample("0")
        for number in range(1, 11):
            began = time.monotonic()
            await each(one, range(batch), together=50)
            yield sample(f"{number * batch:,}", round(batch / (time.monotonic() - began)))
            gc.collect()  # The load's own, which is otherwise put off until the step ends.
        await until(lambda: not redis.keys("*:text:*"))
        yield sample("all expired")


async def redis_work(small, copies, count):
    """Redis's own counters while answers stream at 50 tokens/s, with their viewers dealt out among the gateways.

    Commands include those inside scripts. Bytes out would grow with the gateways if each heard of every task.
    """
    count, seconds = (count // 20, 0.5) if small else (count, 4)
    async with Tokentee(gateways=copies, workers=copies) as system:
        answers = await ask_many(system, count)
        ports = itertools.cycle(gateway.port for gateway in system.stack.gateways)
        viewers = await each(lambda answer: system.viewer(answer).open(next(ports), answer.path), answers)
        await warm_up(answers, viewers)
        before = system.redis.client.info("all")
        run = await stream(Meter(system.redis), answers, viewers, seconds)
        after = system.redis.client.info("all")
        await finish(answers, viewers)

    def per_token(read):
        return (read(after) - read(before)) / run.tokens

    yield {
        "Workers and gateways": f"{copies} + {copies}",
        "Answers": count,
        "CPU µs": per_token(lambda info: info["used_cpu_user"] + info["used_cpu_sys"]) * 1e6,
        "Commands": per_token(lambda info: info["total_commands_processed"]),
        "Script calls": per_token(lambda info: info["cmdstat_evalsha"]["calls"]),
        "Bytes out": per_token(lambda info: info["total_net_output_bytes"]),
        "p99 delay ms": percentile(run.delays, 99) * 1000,
    }


async def answer_bytes(small):
    """MEMORY USAGE of the keys that name the task. Tokens come one by one, so that the log has an entry for each."""
    count = 100 if small else 1000
    async with Tokentee(log_retention=2) as system:
        redis, answer = system.redis.client, await system.ask()
        viewer = await system.watch(answer)
        await play([answer], count, rate=200)
        await finish([answer], [viewer])

        def sample(state):
            keys = redis.keys(f"*{answer.task['taskId']}*")
            return {
                "Answer": state,
                "Tokens": count,
                "Text bytes": len("".join(TOKENS[:count])),
                "Log entries": sum(redis.xlen(key) for key in keys if redis.type(key) == "stream"),
                "Keys": len(keys),
                "Bytes in Redis": sum(redis.memory_usage(key, samples=0) for key in keys),
            }

        yield sample("with its log")
        await until(lambda: not redis.keys("*:log:*"))
        await (await system.watch(answer)).complete()
        yield sample("once the log has expired")


# The first three have 100 answers for each worker and gateway; the last three have 400 in all.
_COPIES_AND_ANSWERS = [(1, 100), (2, 200), (4, 400), (2, 400), (1, 400)]
CASES = {
    "idle-viewers": ("Idle viewers", [partial(idle_viewers, of_one_task=one) for one in (True, False)]),
    "many-tasks": ("Memory over many tasks", [many_tasks]),
    "redis-work": ("Redis's work per token", [partial(redis_work, copies=c, count=n) for c, n in _COPIES_AND_ANSWERS]),
    "answer-bytes": ("A finished answer in Redis", [answer_bytes]),
}
NAMES = list(CASES)


def steps(names, small):
    return [
        Step(CASES[name][0], name, partial(rows, small), deadline=600)
        for name in names or NAMES
        for rows in CASES[name][1]
    ]
