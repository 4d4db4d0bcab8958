"""tokentee beside its peers, under the same fixed loads, each whole system on one core and the load on another."""

import asyncio
import time
from array import array
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.load import Run, ask_many, each, finish, stream, warm_up
from benchmarks.meters import on_core, percentile
from benchmarks.model import at_once
from benchmarks.nchan import Nchan, NchanOnRedis
from benchmarks.proxies import LiteLlm, NginxProxy, PassThrough
from benchmarks.report import Step
from benchmarks.systems import Relay, TokenteeWithKeys
from benchmarks.traffic import traffic

RELAYS = {"tokentee": TokenteeWithKeys, "nchan-memory": Nchan, "nchan-redis": NchanOnRedis, "sse-starlette": Relay}
PROXIES = {"tokentee": PassThrough, "nginx": NginxProxy, "litellm": LiteLlm}
REPLAYED_TOKENS = 1000
CPU, P50, P99, DELIVERED = "CPU µs/token", "p50 ms", "p99 ms", "Delivered"


async def live(system, viewers, seconds, *, per_answer):
    """All viewers connect, then every answer streams. Starting and ending the answers is not measured."""
    answers = await ask_many(system, viewers // (per_answer or viewers))
    audience = await each(system.watch, answers * (per_answer or viewers))
    await warm_up(answers, audience)
    run = await stream(system.meter, answers, audience, seconds)
    if not run.missing:
        await finish(answers, audience)
    return run


async def replay(system, viewers, seconds):
    """Ten viewers for each finished answer of 1,000 tokens connect at once, in as many rounds as fit the time.

    The delay is from the start of the round until a viewer has the whole answer. Against a system that sends an event
    for each token the load is busy too, so CPU per token is the fairer figure.
    """
    answers = await ask_many(system, viewers // 10, at_once(REPLAYED_TOKENS))
    await each(lambda viewer: viewer.complete(), await each(system.watch, answers))
    delays = array("d")

    async def view(answer, since):
        await (await system.watch(answer)).complete()
        delays.append(time.monotonic() - since)

    began, cpu, own_cpu = time.monotonic(), system.meter.cpu(), time.process_time()
    while (now := time.monotonic()) < began + seconds / 2:
        await asyncio.gather(*(view(answer, now) for answer in answers * 10))
    generator_cpu = (time.process_time() - own_cpu) / (now - began)
    return Run(len(delays) * REPLAYED_TOKENS, system.meter.cpu() - cpu, delays, 0, generator_cpu, [])


WORKLOADS = {
    "light": (50, traffic, RELAYS),
    "chat": (300, traffic, RELAYS),
    "busy-chat": (500, traffic, RELAYS),
    "tabs": (800, partial(traffic, per_answer=4), RELAYS),
    "broadcast": (1500, partial(live, per_answer=None), RELAYS),
    "replay": (200, replay, RELAYS),
    "light-sdk": (10, traffic, PROXIES),
    "sdk": (300, traffic, PROXIES),
}
NAMES = [*WORKLOADS, *RELAYS | PROXIES]


async def on_one_core(system, load, viewers, seconds):
    async with AsyncExitStack() as exits:
        with on_core(0):
            await exits.enter_async_context(system)
        with on_core(-1):
            return await load(system, viewers, seconds)


async def measure(workload, name, small):
    viewers, load, systems = WORKLOADS[workload]
    viewers, seconds = (20, 0.5) if small else (viewers, 6)
    system = systems[name]()
    system.uses_https = True
    run = await on_one_core(system, load, viewers, seconds)
    yield {"Workload": workload, "Viewers": viewers, "System": name} | figures(run)


def figures(run):
    return {
        CPU: run.cpu / run.tokens * 1e6,
        P50: percentile(run.delays, 50) * 1000,
        P99: percentile(run.delays, 99) * 1000,
        DELIVERED: f"fell behind: {int(100 - run.missing * 100)}%" if run.missing else "all",
        "Load: CPU %": round(run.generator_cpu * 100),
        "Load: p99 lag ms": percentile(run.lags, 99) * 1000 if run.lags else None,
    }


def steps(names, small):
    workloads = [name for name in WORKLOADS if name in names] or WORKLOADS
    chosen = set(names).difference(WORKLOADS)
    return [
        Step("Beside its peers", f"{workload} on {system}", partial(measure, workload, system, small))
        for workload in workloads
        for system, kind in WORKLOADS[workload][2].items()
        if (system in chosen if chosen else kind.installed)
    ]
