"""An app that publishes its own answers, beside the relay that it would otherwise write. Also how soon Stop acts."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.meters import percentile
from benchmarks.report import Step
from benchmarks.systems import Publisher, Relay
from tests.support.model import NO_TRACING, speaker
from tests.support.processes import ROOT, Process, free_port
from tests.support.stack import Stack

SYSTEMS = {"tokentee": Publisher, "sse-starlette": Relay}
LADDER = [10, 25, 32, 40, 50, 64, 80, 100, 125, 160, 200, 250, 320, 400, 500, 640, 800, 1000, 1250, 1600, 2000]
"""From 25 on, each rung is about a quarter above the last, so that both systems are rounded alike."""
LONGEST_P99 = 100
FRAMEWORKS = ["langgraph", "pydantic-ai", "openai-agents"]
NAMES = ["capacity", "stop"]


async def capacity(name, small):
    """Climbs until a rung has twice lost tokens or passed LONGEST_P99. Every system runs whole on one core."""
    for answers in LADDER[:1] if small else LADDER:
        for _ in range(2):
            run = await peers.on_one_core(
                SYSTEMS[name](), partial(peers.live, per_answer=1), answers, 0.5 if small else 4
            )
            if holds := not run.missing and percentile(run.delays, 99) * 1000 <= LONGEST_P99:
                break
        yield {"System": name, "Answers": answers, "Held": "yes" if holds else "no"} | peers.figures(run)
        if not holds:
            return


async def stops(small):
    """From the cancel request until the model sees its socket close, with examples/agents.py in mid-answer."""
    with tempfile.TemporaryDirectory() as folder:
        async with Stack(Path(folder), workers=0) as stack:
            env = {"TOKENTEE_URL": stack.api.url, "OPENAI_BASE_URL": stack.upstream.url, "OPENAI_API_KEY": "unused"}
            port = free_port()
            command = [sys.executable, "-m", "uvicorn", "--app-dir", ROOT, "examples.agents:app", "--port", port]
            await stack.own(Process(command, folder, env | NO_TRACING, port)).listening()
            for framework in FRAMEWORKS:
                times = [
                    await _stop(stack, f"http://127.0.0.1:{port}/{framework}/chat") for _ in range(1 if small else 30)
                ]
                yield {"Framework": framework, "p50 ms": percentile(times, 50) * 1000, "Slowest ms": max(times) * 1000}


async def _stop(stack, url):
    case = stack.upstream.case()
    async with stack.session.post(url, params={"question": case.marker}) as response:
        task = await response.json()
    (model := speaker(await case.call())).text("One")
    viewer = await stack.api.open(task)
    await viewer.until("delta")
    began = time.monotonic()
    await stack.api.cancel(task)
    await model.call.wait_closed()
    viewer.close()
    return model.call.closed_at - began


def steps(names, small):
    ladders = [Step("Publishing", f"capacity of {name}", partial(capacity, name, small), 900) for name in SYSTEMS]
    chosen = {"capacity": ladders, "stop": [Step("Stopping an agent", "stop", partial(stops, small))]}
    return [step for name in names or NAMES for step in chosen[name]]
