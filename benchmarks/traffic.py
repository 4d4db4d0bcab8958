"""A load like a chat product's: answers keep starting and ending, with long prompts and uneven tokens."""

import asyncio
import itertools
import random
import time
from array import array
from collections import defaultdict

from benchmarks.load import CATCH_UP, Run
from benchmarks.model import RATE, TICK
from tokentee_core.concurrency import wait_while

BEGIN_WITHIN = 10
PROMPT_BYTES = 8000
SHORTEST, LONGEST = 100, 700
"""An answer's tokens."""
BURSTS, STALLS, STALL = 0.2, 0.01, 0.3
"""The shares of tokens that come with the one before, and after a pause of so many seconds."""
USUAL_GAP = (1 / RATE - STALLS * STALL) / (1 - BURSTS - STALLS)


class Pacer:
    """Sends each answer's tokens at random gaps, which average 50 a second."""

    def __init__(self, rng):
        draws = (rng.random() for _ in range(100_003))
        gaps = [
            0 if draw < BURSTS else STALL if draw > 1 - STALLS else rng.expovariate(1 / USUAL_GAP) for draw in draws
        ]
        self._gaps = itertools.cycle([round(gap / TICK) for gap in gaps])
        self._due, self._tick = defaultdict(list), 0
        self.sent, self.lags = 0, []

    def script(self, tokens):
        return lambda answer: self._due[self._tick + 1].append((answer, tokens))

    async def run(self):
        began = time.monotonic()
        while True:
            late = time.monotonic() - began - self._tick * TICK
            await asyncio.sleep(0 if late > 0 else TICK)  # Even when it is late, the viewers get to read.
            self.lags.append(max(0, late))
            self._tick += 1
            for answer, tokens in self._due[self._tick]:
                self.sent += 1
                answer.send()
                if len(answer.sent_at) == tokens:
                    answer.finish()
                else:
                    self._due[self._tick + next(self._gaps)].append((answer, tokens))
            del self._due[self._tick]


async def traffic(system, viewers, seconds, *, per_answer=1):
    """Each user asks again as soon as an answer has ended. Measuring begins a second after all have begun."""
    rng, users = random.Random(1), viewers // per_answer
    pacer, delays, begun = Pacer(rng), array("d"), set()

    def note(now, sent_at):
        for then in sent_at:
            delays.append(now - then)

    async def converse():
        while True:
            script = pacer.script(rng.randint(SHORTEST, LONGEST))
            audience = await system.converse(script, PROMPT_BYTES, per_answer, note)
            begun.add(asyncio.current_task())
            for viewer in audience:
                await viewer.complete()

    async with asyncio.TaskGroup() as group:
        pacing, talking = group.create_task(pacer.run()), []
        for _ in range(users):
            talking.append(group.create_task(converse()))
            await asyncio.sleep(seconds / 2 / users)
        await wait_while(lambda: len(begun) < users, BEGIN_WITHIN)
        await asyncio.sleep(min(seconds, 1))
        first, first_lag, cpu, own_cpu = len(delays), len(pacer.lags), system.meter.cpu(), time.process_time()
        await asyncio.sleep(seconds)
        tokens, cpu, own_cpu = len(delays) - first, system.meter.cpu() - cpu, time.process_time() - own_cpu
        pacing.cancel()
        await wait_while(lambda: len(delays) < pacer.sent * per_answer, CATCH_UP)
        for each in talking:
            each.cancel()
    missing = 1 - len(begun) / users * (len(delays) - first) / (pacer.sent * per_answer - first)
    return Run(tokens, cpu, delays[first:], missing, own_cpu / seconds, pacer.lags[first_lag:])
