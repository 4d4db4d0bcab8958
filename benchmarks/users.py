"""What quotas add to the cost of a submit."""

import statistics
import time
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.load import each
from benchmarks.report import Step
from benchmarks.systems import Tokentee, TokenteeOnCluster

KEY = "k" * 32
SETTINGS = {"workers": 0, "api_keys": f"acme:{KEY}", "key": KEY, "max_unfinished_per_tenant": 10**6}
QUOTAS = {f"{who}_{what}": 10**11 for who in ("user", "tenant") for what in ("requests_per_minute", "tokens_per_day")}
SYSTEMS = {"one-redis": Tokentee, "cluster": TokenteeOnCluster}
NAMES = list(SYSTEMS)


async def _round(system, label, names_user, count):
    """Returns the CPU of the gateway and Redis for each submit, and the median time of submits made one by one."""
    request = system.model.answer().request(4000)

    async def submit(number):
        user, began = {"user": f"user-{number % 500}"} if names_user else {}, time.monotonic()
        await system.api.submit(request, channel=f"chat-{number}", msgId=label, **user)
        return time.monotonic() - began

    cpu = system.meter.cpu()
    await each(submit, range(count), together=20)
    cpu = (system.meter.cpu() - cpu) / count
    return cpu, statistics.median([await submit(number) for number in range(count, count + count // 10)])


async def submit_cost(name, small):
    """Two systems take turns. One has no quota; in the other, each submit names a user and meets all four."""
    rounds, count = (1, 100) if small else (9, 1500)
    async with AsyncExitStack() as exits:
        systems = [await exits.enter_async_context(SYSTEMS[name](**SETTINGS, **more)) for more in ({}, QUOTAS)]
        pairs = [
            [await _round(system, f"round-{number}", bool(is_on), count) for is_on, system in enumerate(systems)]
            for number in range(rounds)
        ]
    for index, (what, scale) in enumerate((("CPU µs", 1e6), ("Time µs", 1e6))):
        off, on = (statistics.median(pair[side][index] for pair in pairs) * scale for side in (0, 1))
        more = statistics.median(pair[1][index] / pair[0][index] for pair in pairs) - 1
        yield {"Redis": name, "A submit's": what, "Without quotas": off, "With": on, "More %": more * 100}


def steps(names, small):
    return [Step("The cost of quotas", name, partial(submit_cost, name, small), 600) for name in names or NAMES]
