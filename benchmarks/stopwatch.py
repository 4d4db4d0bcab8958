"""Times a job on a running system, along with what it costs and whom it holds up."""

import asyncio
import re
import sys
import time
from contextlib import asynccontextmanager

from benchmarks.meters import MIB, percentile
from tests.support.processes import ROOT, Process, free_port, until


def row(job, size, times, cpu=None, memory=None, bystander=None):
    return {
        "Job": job,
        "Size": size,
        "Time ms": percentile(times, 50) * 1000,
        "p95 ms": percentile(times, 95) * 1000 if len(times) >= 20 else None,
        "CPU ms": cpu,
        "Memory +MiB": memory,
        "Bystander's worst ms": bystander,
    }


class Stopwatch:
    def __init__(self):
        self.rows, self._port = [], free_port()
        self.toml = f'[upstreams.bystander]\nurl = "http://127.0.0.1:{self._port}/v1"\n'
        """The system needs this in its settings."""

    async def start(self, system):
        self._meter = system.meter
        command = [sys.executable, "-m", "benchmarks.bystander", self._port, system.port]
        self._bystander = Process(command, system.folder, {"PYTHONPATH": str(ROOT)})
        system.exits.callback(self._bystander.kill)
        await self._worst_delay(0, time.monotonic())

    @asynccontextmanager
    async def __call__(self, job, size):
        """Adds a row for the block. Its time is the block's, or the median of what the block puts in the list.

        CPU and memory are of all the system's processes, over the whole block. Memory is the peak less the start.
        """
        times, memory = [], [self._meter.memory()]

        async def sample():
            while True:
                await asyncio.sleep(0.02)
                memory.append(self._meter.memory())

        sampling = asyncio.create_task(sample())
        cpu, began = self._meter.cpu(), time.monotonic()
        try:
            yield times
        finally:
            sampling.cancel()
        ended, cpu = time.monotonic(), self._meter.cpu() - cpu
        growth = max(*memory, self._meter.memory()) - memory[0]
        worst = await self._worst_delay(began, ended)
        self.rows.append(row(job, size, times or [ended - began], round(cpu * 1000), growth / MIB, worst * 1000))

    async def _worst_delay(self, began, ended):
        """Of the bystander's tokens that were under way between these times, and the first one after."""

        def delays():
            assert self._bystander.alive, self._bystander.output[-2000:]
            found = []
            for sent, read in re.findall(r"^([\d.]+) ([\d.]+)\n", self._bystander.output, re.MULTILINE):
                if float(read) >= began:
                    found.append(float(read) - float(sent))
                if float(sent) > ended:
                    return found
            return None

        return max(await until(delays))
