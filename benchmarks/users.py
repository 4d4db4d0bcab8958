"""What quotas add to the cost of a submit."""

import statistics
import time
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.load import each
from benchmarks.report import Step
from benchmarks.systems import KEY, Tokentee, TokenteeOnCluster

SETTINGS = {"workers": 0, "api_keys": f"acme:{KEY}", "key": KEY, "max_unfinished_per_tenant": 10**6}
QUOTAS = {f"{who}_{what}": 10**11 for who in ("user", "tenant") for what in ("requests_per_minute", "tokens_per_day")}
SYSTEMS = {"one-redis": Tokentee, "cluster": TokenteeOnCluster}
NAMES = list(SYSTEMS)


async def submit_cost(name, small):
    """One system has no quota. In the other, each submit names a user and meets all four.

    They take turns, so that the machine's changes of speed affect both alike. CPU is that of the gateway
    and Redis with 20 submits at once for each, and time is the median of submits made one at a time.
    """
    count = 100 if small else 15_000
    async with AsyncExitStack() as exits:
        systems = [await exits.enter_async_context(SYSTEMS[name](**SETTINGS, **more)) for more in ({}, QUOTAS)]
        request = systems[0].model.answer().request(4000)

        async def submit_to_both(number):
            times = []
            for system, user in zip(systems, ({}, {"user": f"user-{number % 500}"}), strict=True):
                began = time.monotonic()
                await system.api.submit(request, channel=f"chat-{number}", msgId="m", **user)
                times.append(time.monotonic() - began)
            return times

        before = [system.meter.cpu() for system in systems]
        await each(submit_to_both, range(count), together=40)
        cpu = [(system.meter.cpu() - then) / count for system, then in zip(systems, before, strict=True)]
        times = await each(submit_to_both, range(count, count + count // 5), together=1)
    for what, (off, on) in {"CPU µs": cpu, "Time µs": map(statistics.median, zip(*times, strict=True))}.items():
        figures = {"Without quotas": off * 1e6, "With": on * 1e6, "More %": (on / off - 1) * 100 if off else None}
        yield {"Redis": name, "A submit's": what} | figures


def steps(names, small):
    return [Step("The cost of quotas", name, partial(submit_cost, name, small), 600) for name in names or NAMES]
