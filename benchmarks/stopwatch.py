"""Times a job on a running system, along with what it costs and whom it holds up."""

import asyncio
import re
import sys
import time
from contextlib import asynccontextmanager
from itertools import zip_longest

from benchmarks import bystander
from benchmarks.meters import MIB, Meter, percentile
from tests.support.processes import ROOT, Process, free_port, until

KEY = "job-" + "k" * 32
COSTS = ("CPU ms", "Memory +MiB", "Gateway's peak MiB", "Slowest script ms", "Bystander's token ms", "Its submit ms")


def row(job, size, times, costs=()):
    return {
        "Job": job,
        "Size": size,
        "Time ms": percentile(times, 50) * 1000,
        "p95 ms": percentile(times, 95) * 1000 if len(times) >= 20 else None,
    } | dict(zip_longest(COSTS, costs))


class Stopwatch:
    def __init__(self, toml=""):
        self.rows, self._port = [], free_port()
        toml = f'[upstreams.bystander]\nurl = "http://127.0.0.1:{self._port}/v1"\n{toml}'
        self.settings = {"toml": toml, "api_keys": f"job:{KEY},bystander:{bystander.KEY}", "key": KEY}
        """The system needs these."""
        self.settings["user_requests_per_minute"] = 10**9  # The jobs are to meet the limits behind this one.

    async def start(self, system):
        self._meter, self._gateway = system.meter, Meter(*system.stack.gateways)
        self._redis_clients = [server.client for server in system.redis_servers]
        for client in self._redis_clients:
            client.config_set("slowlog-log-slower-than", -1, "slowlog-max-len", 100_000)
        command = [sys.executable, "-m", "benchmarks.bystander", self._port, system.port]
        self._bystander = Process(command, system.folder, {"PYTHONPATH": str(ROOT)})
        system.exits.callback(self._bystander.kill)
        await self._worst_delay("token", 0, time.monotonic())

    @asynccontextmanager
    async def __call__(self, job, size):
        """Adds a row for the block. Its time is the block's, or the median of what the block puts in the list.

        CPU and memory are of all the system's processes, over the whole block. Memory is the peak less the start.
        """
        times, memory, gateway_memory = [], [self._meter.memory()], [self._gateway.memory()]
        for client in self._redis_clients:
            client.config_set("slowlog-log-slower-than", 200)

        async def sample():
            while True:
                await asyncio.sleep(0.02)
                memory.append(self._meter.memory())
                gateway_memory.append(self._gateway.memory())

        sampling = asyncio.create_task(sample())
        cpu, began = self._meter.cpu(), time.monotonic()
        try:
            yield times
        finally:
            sampling.cancel()
        ended, cpu = time.monotonic(), self._meter.cpu() - cpu
        growth = max(*memory, self._meter.memory()) - memory[0]
        delays = [await self._worst_delay(kind, began, ended) * 1000 for kind in ("token", "submit")]
        for client in self._redis_clients:
            client.config_set("slowlog-log-slower-than", -1)
        micros = [entry["duration"] for client in self._redis_clients for entry in client.slowlog_get(-1)]
        # Emptying a long log stalls Redis, so it is kept only during a job, and is emptied after the job is judged.
        for client in self._redis_clients:
            client.slowlog_reset()
        await self._worst_delay("submit", 0, time.monotonic())
        costs = round(cpu * 1000), growth / MIB, max(gateway_memory) / MIB, max(micros, default=0) / 1000, *delays
        self.rows.append(row(job, size, times or [ended - began], costs))

    async def _worst_delay(self, kind, began, ended):
        """Of the bystander's tokens or submits that were under way between these times, and the first one after."""

        def delays():
            assert self._bystander.alive, self._bystander.output[-2000:]
            found = []
            for sent, read in re.findall(rf"^{kind} ([\d.]+) ([\d.]+)\n", self._bystander.output, re.MULTILINE):
                if float(read) >= began:
                    found.append(float(read) - float(sent))
                if float(sent) > ended:
                    return found
            return None

        return max(await until(delays))
