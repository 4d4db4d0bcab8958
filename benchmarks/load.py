"""Loads that more than one suite uses."""

import asyncio
import time
from array import array
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.model import RATE, play

CATCH_UP = 3
"""Seconds after the last token at which a system counts as having fallen behind."""


async def each(function, items, together=100):
    """Like gather, but with a bound on how many run together."""
    results, numbered = {}, enumerate(items)

    async def lane():
        for number, item in numbered:
            results[number] = await function(item)

    await asyncio.gather(*(lane() for _ in range(together)))
    return [results[number] for number in range(len(results))]


async def ask_many(system, count, script=None):
    return await each(lambda _: system.ask(script), range(count))


@dataclass
class Run:
    tokens: int
    """Delivered while CPU was measured."""
    cpu: float
    delays: array
    missing: float
    """The share of tokens that had not come by the deadline."""
    generator_cpu: float
    """As a share of one core."""
    lags: list


async def settle(viewers, tokens, seconds):
    """Waits for each viewer to have `tokens`, and returns the share that is still missing after `seconds`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for viewer in viewers:
                await viewer.has(tokens)
    for viewer in viewers:
        viewer.check()
    return 1 - sum(viewer.tokens for viewer in viewers) / len(viewers) / tokens


async def warm_up(answers, viewers):
    await play(answers, RATE // 2)
    await settle(viewers, RATE // 2, CATCH_UP)


async def stream(meter, answers, viewers, seconds):
    """Streams warmed-up answers at 50 tokens/s each. A token's delay is from the model's write to a viewer's read."""
    delays = array("d")

    def note(now, sent_at):
        for then in sent_at:
            delays.append(now - then)

    for viewer in viewers:
        viewer.on_tokens = note
    began, cpu, own_cpu = time.monotonic(), meter.cpu(), time.process_time()
    lags = await play(answers, round(seconds * RATE))
    generator_cpu = (time.process_time() - own_cpu) / (time.monotonic() - began)
    missing = await settle(viewers, len(answers[0].sent_at), CATCH_UP)
    return Run(len(delays), meter.cpu() - cpu, delays, missing, generator_cpu, lags)


async def finish(answers, viewers):
    for answer in answers:
        answer.finish()
    for viewer in viewers:
        await viewer.complete()
