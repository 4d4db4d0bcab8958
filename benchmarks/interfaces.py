"""Each interface at sizes ten times apart: its time, its memory, and the delay that it causes another tenant."""

import asyncio
import signal
import subprocess
import time
from functools import partial

from benchmarks import extremes, stock_calls
from benchmarks.load import ask_many, each, finish, stream, warm_up
from benchmarks.model import TOKENS, at_once, play
from benchmarks.report import Step
from benchmarks.stopwatch import Stopwatch, row
from benchmarks.systems import Tokentee, TokenteeMounted, TokenteeOnCluster, TokenteeOnSlowLine, TokenteeWithBacklog
from benchmarks.viewer import SSE, Viewer, WrongAnswer
from tests.support.api import Api
from tests.support.processes import TOKENTEE, Process, free_port, until

FORMATS = {
    "events": ("", SSE),
    "NDJSON": ("", "application/x-ndjson"),
    "snapshots": ("?format=snapshots", SSE),
    "openai": ("?format=openai", SSE),
    "ai-sdk": ("?format=ai-sdk", SSE),
}


def expect_text(task, tokens):
    if task["text"] != "".join(TOKENS[:tokens]):
        raise WrongAnswer(f"a task's text ends in {task['text'][-40:]!r} and should have {tokens} tokens")


async def submit(system, timed, size):
    """From sending a conversation of this size until the model has all of it, five times."""
    async with timed("submit, until the model has it", f"{size // 1000:,} KB") as times:
        for _ in range(5):
            began = time.monotonic()
            answer = await system.ask(at_once(1), size=size)
            times.append(answer.asked.result() - began)
            await (await system.watch(answer)).complete()


async def first_token(system, timed, size):
    """From connecting for a streaming submit until its first token, with a model that answers at once, 100 times."""
    async with timed("first token", f"{size // 1000:,} KB") as times:
        for _ in range(100):
            answer, began = system.model.answer(lambda answer: answer.send()), time.monotonic()
            viewer = await system.submit_and_watch(answer, size)
            await viewer.has(1)
            times.append(time.monotonic() - began)
            await finish([answer], [viewer])


async def cancel(system, timed, size):
    """From the cancel request until the model sees its socket close, for each of the running tasks in turn."""
    for upstream, tokens in (("streaming", len(TOKENS)), ("silent", 0)):
        answers = await ask_many(system, size)
        playing = asyncio.create_task(play(answers, tokens))
        system.exits.callback(playing.cancel)
        async with timed(f"cancel, {upstream} upstream", f"{size:,} tasks") as times:
            for answer in answers:
                began = time.monotonic()
                await system.api.cancel(answer.task)
                times.append(await answer.closed - began)
        playing.cancel()


async def long_answer(system, timed, size):
    """In each format, an answer sent as fast as the system takes it, then its replay. Last, 20 polls of it."""
    for name, (query, accept) in FORMATS.items():
        answer = await system.ask()
        viewer = await system.viewer(answer).open(system.port, answer.path + query, accept=accept)
        async with timed(f"live, {name}", f"{size:,} tokens"):
            answer.send(size)
            await finish([answer], [viewer])
        async with timed(f"replay, {name}", f"{size:,} tokens"):
            await (await system.viewer(answer).open(system.port, answer.path + query, accept=accept)).complete()
    async with timed("poll", f"{size:,} tokens") as times:
        for _ in range(20):
            began = time.monotonic()
            task = await system.api.get(answer.task)
            times.append(time.monotonic() - began)
            expect_text(task, size)


async def pass_through(system, timed, size):
    """A stock client's call: the first token of 100 answers, then one answer as fast as the system takes it."""

    async def call(answer):
        request = answer.request(size // 10) | {"stream": True}
        return await Viewer(answer, key=system.key).open(system.port, "/v1/chat/completions", request)

    async with timed("pass-through, first token", f"{size // 10_000:,} KB") as times:
        for _ in range(100):
            answer, began = system.model.answer(lambda answer: answer.send()), time.monotonic()
            viewer = await call(answer)
            await viewer.has(1)
            times.append(time.monotonic() - began)
            await finish([answer], [viewer])
    async with timed("pass-through, live", f"{size:,} tokens"):
        await (await call(system.model.answer(at_once(size)))).complete()


async def channel(system, timed, size):
    """One stream carries 100 tokens of each running task. A second viewer then catches up, and all pages are listed."""
    path, tokens, label = f"/v1/channels/of-{size}", 100, f"{size:,} tasks"
    answers = await each(lambda _: system.ask(channel=f"of-{size}"), range(size))
    first = await system.viewer(*answers).open(system.port, path + "/events")
    async with timed("channel, live", label):
        for answer in answers:
            answer.send(tokens)
        await first.has(size * tokens)
    async with timed("channel, replay", label):
        second = await system.viewer(*answers).open(system.port, path + "/events")
        await second.has(size * tokens)
    async with timed("channel, all tasks end", label):
        await finish(answers, [first, second])
    async with timed("channel, listing", label):
        tasks, after = [], ""
        while after is not None:
            _, page = await system.api.call("GET", f"{path}?after={after}")
            tasks, after = tasks + page["tasks"], page["next"]
    assert sorted(task["msgId"] for task in tasks) == sorted(answer.name for answer in answers)
    for task in tasks:
        expect_text(task, tokens)


async def burst(system, timed, size):
    """Streaming submits, each on a new connection and all at once, until every one has its 20 tokens and `done`."""

    async def one():
        await (await system.submit_and_watch(system.model.answer(at_once(20)))).complete()

    async with timed("burst of submits", f"{size:,} tasks"):
        await asyncio.gather(*(one() for _ in range(size)))


async def reconnect(system, timed, size):
    """Viewers, ten to a running answer, are cut off, miss 100 tokens, and all resume at once until they have them."""
    answers = await ask_many(system, max(1, size // 10))
    viewers = await each(system.watch, answers * 10)
    for answer in answers:
        answer.send(100)
    for viewer in viewers:
        await viewer.has(100)
    for viewer in viewers:
        viewer.close()
    for answer in answers:
        answer.send(100)
    for witness in await each(system.watch, answers):
        await witness.has(200)
        witness.close()

    async def resume(viewer, answer):
        await viewer.open(system.port, answer.path)
        await viewer.has(200)

    async with timed("reconnect", f"{len(viewers):,} viewers"):
        await asyncio.gather(*map(resume, viewers, answers * 10, strict=True))
    await finish(answers, viewers)


async def _delay_of_tokens(system, timed, busy, job, label):
    answers = await ask_many(system, busy)
    viewers = await each(system.watch, answers)
    await warm_up(answers, viewers)
    async with timed(job, label) as times:
        times += (await stream(system.meter, answers, viewers, 2)).delays
    await finish(answers, viewers)


async def idle(system, timed, size):
    """The delay of ten answers' tokens for two seconds, beside watched tasks whose model says nothing."""
    answers = await ask_many(system, size)
    viewers = await each(system.watch, answers)
    await _delay_of_tokens(system, timed, 10, "token delay beside idle tasks", f"{size:,} tasks")
    await finish(answers, viewers)


async def chat(system, timed, size, where="one Redis"):
    """The delay of tokens for two seconds, with one viewer for each answer."""
    await _delay_of_tokens(system, timed, size, f"token delay, {where}", f"{size:,} tasks")


CASES = {
    "submit": (Tokentee, submit, [1000, 1_000_000, 10_000_000]),
    "first-token": (Tokentee, first_token, [10_000, 100_000]),
    "cancel": (Tokentee, cancel, [20, 200]),
    "long-answer": (Tokentee, long_answer, [10_000, 100_000]),
    "pass-through": (Tokentee, pass_through, [10_000, 100_000]),
    "kinds": (Tokentee, stock_calls.kinds, [10_000, 100_000]),
    "transports": (Tokentee, stock_calls.transports, [10_000, 100_000]),
    "channel": (Tokentee, channel, [100, 1000]),
    "burst": (Tokentee, burst, [500, 5000]),
    "reconnect": (Tokentee, reconnect, [500, 5000]),
    "idle": (Tokentee, idle, [300, 3000]),
    "chat": (Tokentee, chat, [40, 400]),
    "cluster": (TokenteeOnCluster, partial(chat, where="Cluster of three"), [40, 400]),
    "mounted": (TokenteeMounted, partial(chat, where="mounted gateway"), [40, 400]),
    "snapshots": (Tokentee, extremes.snapshots, [2000, 20_000]),
    "publish": (Tokentee, extremes.published, [10_000, 100_000]),
    "stopped-steps": (Tokentee, extremes.stopped_steps, [400, 4000]),
    "steps": (TokenteeWithBacklog, extremes.steps, [400, 4000]),
    "backlog": (TokenteeWithBacklog, extremes.backlog, [2000, 20_000]),
    "large-submits": (TokenteeWithBacklog, extremes.large_submits, [3, 30]),
    "unread-listings": (Tokentee, extremes.unread_listings, [20, 200]),
    "large-pages": (Tokentee, extremes.large_pages, [10, 100]),
    "large-event": (TokenteeOnSlowLine, extremes.large_event, [1_500_000, 15_000_000]),
    "markdown": (Tokentee, extremes.markdown, [10_000, 100_000]),
    "stored-tasks": (TokenteeWithBacklog, extremes.stored_tasks, [10_000, 100_000]),
    "top-spenders": (TokenteeWithBacklog, extremes.top_spenders, [1000, 10_000]),
    "line": (Tokentee, extremes.line, [100, 1000]),
    "long-call-ids": (Tokentee, extremes.long_call_ids, [300, 3000]),
}
NAMES = [*CASES, "start-up"]


async def measure(name, small):
    """A case has a new, unpinned system to itself, which has served one answer before the first size."""
    kind, case, sizes = CASES[name]
    timed = Stopwatch(extremes.TOML + stock_calls.TOML)
    async with kind(**timed.settings) as system:
        await timed.start(system)
        await (await system.watch(await system.ask(at_once(1)))).complete()
        for size in sizes[:1] if small else sizes:
            await case(system, timed, size)
    jobs = [row["Job"] for row in timed.rows]
    for found in sorted(timed.rows, key=lambda row: jobs.index(row["Job"])):
        yield found


async def start_up(small):
    """From starting the command until /readyz says yes, or for --help until it exits. The median of three."""

    async def server(system, *arguments):
        port, began = free_port(), time.monotonic()
        process = system.own(Process([*TOKENTEE, *arguments, "--port", port], system.folder))
        await until(Api(f"http://127.0.0.1:{port}", system.session).ready)
        took = time.monotonic() - began
        process.signal(signal.SIGINT)
        await process.exited()
        return took

    def usage():
        began = time.monotonic()
        subprocess.run([*TOKENTEE, "--help"], check=True, capture_output=True)
        return time.monotonic() - began

    runs = range(1 if small else 3)
    async with Tokentee(workers=0) as system:
        yield row("start `serve`", "", [await server(system, "serve") for _ in runs])
        yield row(
            "start `gateway`", "", [await server(system, "gateway", "--redis-url", system.redis.url) for _ in runs]
        )
    yield row("`--help`", "", [usage() for _ in runs])


def steps(names, small):
    return [
        Step("Interfaces", name, partial(measure, name, small) if name in CASES else partial(start_up, small), 600)
        for name in names or NAMES
    ]
