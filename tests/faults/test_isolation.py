"""A fault stays with its task, and a process that cannot work does not look as if it could."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.test_workers import finish_second_call, half_answered
from tests.support.api import types_of
from tests.support.processes import need, until
from tests.support.redis import RedisServer

BUGGY = [sys.executable, "-m", "tests.faults.buggy"]


def key_of(stack, name, task):
    (key,) = stack.redis.client.keys(f"*:{name}:{task['taskId']}")
    return key


@pytest.mark.parametrize(
    ("key", "code"), [("log", "internal_error"), ("text", "internal_error"), ("task", "state_lost")]
)
async def test_an_unusable_key_fails_its_task_alone(stack, key, code):
    before, broken, after = answers = [await half_answered(stack) for _ in range(3)]
    name = key_of(stack, key, broken[1])
    stack.redis.client.pipeline().delete(name).rpush(name, "of another type").execute()
    for worker in stack.workers:  # Frozen, a worker finds all three answers at once, and sends them in one batch.
        worker.signal(signal.SIGSTOP)
    for case, _, _ in answers:
        case.calls[0].text("second ", "third")
        case.calls[0].finish()
    for worker in stack.workers:
        worker.signal(signal.SIGCONT)

    for _, task, stream in (before, after):
        assert ((await stream.rest())[-1]["status"], stream.text) == ("completed", "first second third")
        assert (await stack.api.get(task))["text"] == "first second third"
    events = await broken[2].rest()
    assert (events[-1]["error"]["code"], types_of(events).count("done")) == (code, 1)

    def causes():
        lines = [line for process in stack.workers + stack.gateways for line in process.output.splitlines()]
        return [line for line in lines if broken[1]["taskId"] in line and "WRONGTYPE" in line]

    await until(causes)
    if key == "log":  # A log that had only `done` would make a resume repeat the text.
        assert not stack.redis.client.exists(name)
        assert types_of(await stack.api.events(broken[1])) == ["snapshot", "done"]


async def test_a_viewer_that_is_the_first_to_meet_an_unusable_log_gets_the_end(stack):
    task = await stack.api.open_task(channel="unusable")
    stack.redis.client.set(key_of(stack, "log", task), "of another type")
    viewer = await stack.api.open("/v1/channels/unusable/events")
    assert (await viewer.until("done", 10))["error"]["code"] == "internal_error"


@pytest.mark.parametrize("job", [b"{", b'{"tenant": 1}', b"\xff"])
async def test_a_job_that_does_not_decode_fails_its_task_alone(start, job):
    stack = await start(workers=0)
    before, broken, after = [await stack.api.submit(stack.upstream.says("fine")) for _ in range(3)]
    stack.redis.client.set(key_of(stack, "job", broken), job)
    worker = await stack.add_worker()

    assert (await stack.api.finished(broken))["error"]["code"] == "internal_error"
    for task in (before, after, await stack.api.submit(stack.upstream.says("fine"))):
        assert (await stack.api.finished(task))["text"] == "fine"
    await until(lambda: "UnreadableJob" in worker.output and broken["taskId"] in worker.output)


async def test_a_bug_in_a_provider_fails_its_task_and_one_in_a_loop_ends_the_process(start):
    stack = await start(program=BUGGY)
    stack.expects_tracebacks = True
    (case, _, stream), (other, _, unharmed) = await half_answered(stack), await half_answered(stack)
    case.calls[0].text("set off the bug")
    assert (await stream.rest())[-1]["error"] == {
        "code": "internal_error",
        "message": "The worker met ZeroDivisionError.",
    }
    other.calls[0].finish()
    assert (await unharmed.rest())[-1]["status"] == "completed"

    (stack.folder / "break-leases").touch()
    for process in (*stack.workers, *stack.gateways):
        assert await process.exited() == 1
        assert "an essential loop died" in process.output and "ZeroDivisionError" in process.output


async def test_an_upstream_that_hangs_leaves_slots_to_the_others(start):
    stack = await start(worker_concurrency=10, toml='[upstreams.other]\nurl = "ORIGIN/v1"')
    hanging = stack.upstream.case()
    await asyncio.gather(*(stack.api.submit(hanging) for _ in range(20)))
    await hanging.call(7)
    tasks = [await stack.api.submit(stack.upstream.says("served"), upstream="other") for _ in range(5)]
    assert [(await stack.api.finished(task))["text"] for task in tasks] == ["served"] * 5
    assert len(hanging.calls) == 8


async def test_a_lease_does_not_wait_behind_a_large_event_on_a_slow_line(start_behind_proxy):
    stack = await start_behind_proxy(workers=2, lease=2, toml='[upstreams.agent]\nkind = "sse"\nurl = "ORIGIN"')
    case, task, stream = await half_answered(stack)
    stack.proxy.bytes_per_second = 2e6

    async def send_a_file(call):
        call.write(b'event: file\ndata: "%b"\n\nevent: done\ndata: {}\n\n' % (b"A" * 9_000_000))

    large = await stack.api.submit(stack.upstream.case(send_a_file), upstream="agent")
    hash_key = key_of(stack, "task", large)
    while not stack.redis.client.hget(hash_key, "ended"):
        case.calls[0].text(".")
        await stream.until("delta")
    stack.proxy.bytes_per_second = float("inf")
    case.calls[0].finish()

    assert len(stream.events) > 10
    large = await stack.api.get(large)
    assert (large["status"], len(large["data"][0]["data"])) == ("completed", 9_000_000)
    task = await stack.api.finished(task)
    assert (task["status"], task["attempt"], task["text"]) == ("completed", 1, case.calls[0].sent_text)


async def test_a_cancel_in_the_middle_of_a_large_event_leaves_a_readable_task(start_behind_proxy):
    stack = await start_behind_proxy(upstream_kind="sse")
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    stack.proxy.bytes_per_second = 2e6
    (await case.call()).write(b'data: {"type": "delta", "text": "kept"}\n\ndata: "%b"\n\n' % (b"A" * 9_000_000))
    transcript = key_of(stack, "text", task)
    await until(lambda: stack.redis.client.strlen(transcript) > 100_000)
    cancelled = await stack.api.cancel(task)
    assert (cancelled["status"], cancelled["text"], cancelled["data"]) == ("cancelled", "kept", [])
    assert types_of(await stack.api.events(task)) == ["queued", "start", "delta", "done"]


@pytest.mark.skipif(sys.platform != "linux", reason="It uses LD_PRELOAD.")
async def test_takeover_works_after_the_clock_of_redis_has_jumped_ahead_and_back(start, tmp_path):
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    subprocess.run([need("cc"), "-shared", "-fPIC", "-o", library, Path(__file__).with_name("clock.c")], check=True)
    offset.write_text("0")
    stack = await start(gateways=0, workers=0, lease=2)
    env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset)}
    redis = await stack.own(RedisServer(tmp_path, program=need("redis-server"), env=env)).listening()
    stack.settings["redis_url"] = redis.url
    await asyncio.gather(stack.add_gateway(), stack.add_worker())
    case, _, stream = await half_answered(stack)
    await stack.add_worker()
    (pulse,) = redis.client.keys("*:pulse")

    offset.write_text("3600")
    await until(lambda: int(redis.client.hget(pulse, "offset")) < -3_000_000)
    offset.write_text("0")
    assert len(case.calls) == 1
    stack.workers[0].kill()

    await finish_second_call(case, stream)
    for _ in range(4):
        assert (await stack.api.finished(await stack.api.submit(stack.upstream.says("new"))))["text"] == "new"
