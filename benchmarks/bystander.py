"""An innocent stream beside a big job. It has a process of its own, so that the job's generator cannot delay it."""

import asyncio
import gc
import sys

import uvloop

from benchmarks.model import TOKENS, Model, play
from benchmarks.viewer import Viewer

RATE = 200
"""Faster than a model, so that a stall is seen to within 5 ms."""


def note(now, sent_at):
    print(sent_at[0], now, flush=True)


async def main(model_port, gateway_port):
    """Prints when the oldest token of each event was written and when it was read."""
    async with Model(model_port) as model:
        answer = model.answer()
        viewer = Viewer(answer)
        viewer.on_tokens = note
        await viewer.open(gateway_port, "/v1/tasks", {"request": answer.request(), "upstream": "bystander"})
        await answer.asked
        await asyncio.gather(play([answer], len(TOKENS), RATE), viewer.has(len(TOKENS)))


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main(*map(int, sys.argv[1:])))
