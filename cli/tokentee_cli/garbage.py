"""Runs the garbage collector in steps that hold no token up for long."""

import asyncio
import gc
import sys

YOUNG_EVERY = 0.05
STEPS_BETWEEN_CHECKS = 200
GROWTH_BEFORE_FULL = 4_000_000
"""In allocated blocks. A full collection walks every open stream, so it has to be rare."""


async def collect_garbage() -> None:
    """Python's own trigger is the net growth in objects.

    While streams start and end at the same rate there is none, so the young objects pile up into one long pause.
    """
    gc.freeze()
    gc.disable()
    blocks_in_use = sys.getallocatedblocks()
    while True:
        for _ in range(STEPS_BETWEEN_CHECKS):
            await asyncio.sleep(YOUNG_EVERY)
            gc.collect(1)
        if sys.getallocatedblocks() > blocks_in_use + max(blocks_in_use, GROWTH_BEFORE_FULL):
            gc.collect()
            blocks_in_use = sys.getallocatedblocks()
