"""`publish` and `run` in the Python clients, and `tokentee publish`."""

import asyncio
import signal
import threading

import pytest

from tests.integration.access.credentials import KEY, KEYED
from tests.integration.clients.helpers import Command
from tests.support.processes import TOKENTEE, until
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tokentee import AsyncClient, Client
from tokentee.client import ApiError, Unreachable
from tokentee.events import Data, ToolRun, Usage


class Agent:
    """Says what it is fed, until None."""

    def __init__(self):
        self.feed, self.has_begun, self.is_closed = (queue := asyncio.Queue()).put_nowait, False, asyncio.Event()
        self.source = self._run(queue)

    async def _run(self, queue):
        self.has_begun = True
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.is_closed.set()


def as_dict(task):
    return {"taskId": task.task_id}


async def test_a_block_publishes_text_and_events_and_survives_a_bad_one(client):
    async with client.publish(channel="block", msg_id="m1", metadata=[1]) as answer:
        await answer.reasoning("hm")
        await answer.text('Hi "')
        await answer.send("世界")
        await answer.send(ToolRun("r", "open", "{}", result={1: object}))
        for bad in ({"type": "delat", "text": "x"}, ToolRun(""), None):
            with pytest.raises(ValueError):
                await answer.send(bad)
        await answer.send(Usage(1, 2, 3))
    task = await client.get(answer.task_id)
    assert (answer.status, task.status, task.finish_reason) == ("completed", "completed", "stop")
    assert (task.reasoning, task.text, task.usage, task.metadata) == ("hm", 'Hi "世界', Usage(1, 2, 3), [1])
    assert task.parts[-1].result == {"1": "<class 'object'>"}


async def test_what_the_block_raises_fails_the_task_and_goes_on(client):
    with pytest.raises(KeyError):
        async with client.publish() as answer:
            await answer.text("half")
            raise KeyError("port")
    task = await client.get(answer.task_id)
    assert (task.status, task.text, task.error.code, task.error.message) == (
        "failed",
        "half",
        "publisher_error",
        "The publisher's code raised KeyError.",
    )


async def test_a_cancel_interrupts_a_block_that_waits_and_a_timeout_around_it_still_works(stack, client):
    async with client.publish() as answer:
        cancelling = asyncio.create_task(stack.gateways[1].api.cancel(as_dict(answer)))
        await asyncio.Event().wait()
    assert (answer.status, asyncio.current_task().cancelling()) == ("cancelled", 0)
    await cancelling
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline, client.publish() as answer:
            deadline.reschedule(0)
            await asyncio.Event().wait()
    assert (await client.get(answer.task_id)).error.message == "The publisher's code raised CancelledError."


async def test_an_answer_whose_bubble_was_stopped_first_never_begins(client):
    await client.cancel_message("early", "m")
    agent = Agent()
    task = await client.run(agent.source, channel="early", msg_id="m")
    async with client.publish(channel="early", msg_id="m", step=1) as answer:
        await asyncio.Event().wait()
    assert (task.status, answer.status, agent.has_begun) == ("cancelled", "cancelled", False)


async def test_a_run_outlives_its_caller_runs_once_and_is_waited_for_by_close(stack, client):
    first, second = Agent(), Agent()
    async with AsyncClient(stack.api.url, KEY) as other:
        request = asyncio.create_task(other.run(first.source, channel="once", msg_id="m"))
        await asyncio.sleep(0)
        request.cancel()
        await until(lambda: first.has_begun)
        task = await client.run(second.source, channel="once", msg_id="m")
        closing = asyncio.create_task(other.close())
        first.feed("one ")
        await (await stack.api.open(as_dict(task))).until_text("one ")
        assert not closing.done()
        for item in ("two", None):
            first.feed(item)
        await closing
    assert ((await client.get(task)).text, (await client.get(task)).status, second.has_begun) == (
        "one two",
        "completed",
        False,
    )


async def test_a_run_is_stopped_by_a_cancel_and_failed_by_its_error(client, caplog):
    stopped, failing = Agent(), Agent()
    tasks = [await client.run(agent.source) for agent in (stopped, failing)]
    failing.feed(RuntimeError("no tide"))
    await client.cancel(tasks[0])
    await asyncio.wait_for(stopped.is_closed.wait(), 10)
    assert (await client.wait(tasks[1])).error.message == "The publisher's code raised RuntimeError."
    await until(lambda: "no tide" in caplog.text)


async def test_a_silent_block_is_kept_alive_and_another_process_can_be_the_publisher(stack, client):
    task, silent = await client.open_task(start_within=60), await client.open_task()
    async with AsyncClient(stack.gateways[1].api.url, KEY) as other, other.publish(task.task_id) as answer:
        with pytest.raises(ApiError, match="Another publisher"):
            await client.publish(task).__aenter__()
        await client.wait(await client.open_task())  # It is lost later than this one would be.
        await answer.text("still here")
    assert [(await client.get(each)).status for each in (task, silent)] == ["completed", "failed"]


async def test_an_event_that_the_gateway_refuses_fails_only_its_own_task(client):
    deep, good, bad = [], Agent(), Agent()
    for _ in range(200):
        deep = [deep]
    tasks = [await client.run(agent.source) for agent in (good, bad)]
    for agent, item in ((bad, Data("deep", deep)), (good, "fine"), (good, None)):
        agent.feed(item)
    fine, refused = [await client.wait(task) for task in tasks]
    assert (fine.text, fine.status, refused.error.code) == ("fine", "completed", "body_too_complex")
    await asyncio.wait_for(bad.is_closed.wait(), 10)


async def test_hundreds_of_answers_share_requests_and_each_ends_exact(start):
    stack = await start(workers=0, **KEYED)  # A slow machine needs more than the shared stack's 3 s to open them all.

    async def count(name):
        for number in range(100):
            yield f"{name}.{number} "
            await asyncio.sleep(0)

    async with Proxy(stack.gateways[0].port) as proxy:
        sent = []
        proxy.rewrite = lambda data: sent.append(data.count(b"POST /v1/events")) or data
        async with AsyncClient(f"http://127.0.0.1:{proxy.port}", KEY) as client:
            tasks = await asyncio.gather(*(client.run(count(name)) for name in range(300)))
    texts = [(await stack.api.get(as_dict(task)))["text"] for task in tasks]
    assert texts == ["".join(f"{name}.{number} " for number in range(100)) for name in range(300)]
    assert sum(sent) < 3000


async def test_an_absent_gateway_makes_the_code_wait_and_loses_nothing(start):
    stack = await start(publisher_timeout=3, **KEYED)
    gateway, pieces, written = stack.gateways[0], [f"{number} " * 5000 for number in range(300)], []

    async def write():
        async with client.publish(task) as answer:
            await answer.text("")
            gateway.kill()
            for piece in pieces:
                await answer.text(piece)
                written.append(piece)

    async with AsyncClient(stack.api.url, KEY) as client:
        task = await client.open_task()
        writing = asyncio.create_task(write())
        # A worker sweeps deadlines too, and must not take the gateway's absence for the publisher's.
        key, redis = stack.redis.client.keys("*:publishers")[0], stack.redis.client
        await until(lambda: written and redis.time()[0] > redis.zscore(key, task.task_id) / 1000 + 1.5)
        assert sum(map(len, written)) < 1_200_000
        gateway.start()
        await writing
        assert ((done := await client.get(task)).status, done.text) == ("completed", "".join(pieces))


async def test_an_outage_that_lasts_too_long_interrupts_the_block_with_its_cause(start):
    stack = await start(workers=0)
    async with AsyncClient(stack.api.url, retry_for=0.5) as client:
        with pytest.raises(Unreachable):
            async with client.publish():
                stack.gateways[0].kill()
                await asyncio.Event().wait()


async def test_batches_that_a_failover_lost_are_sent_again(start_behind_proxy, tmp_path):
    stack = await start_behind_proxy("--repl-diskless-sync-delay", 0, workers=0)
    replica = await stack.own(RedisServer(tmp_path, "--replicaof", "127.0.0.1", stack.redis.port)).listening()
    async with AsyncClient(stack.api.url) as client, client.publish() as answer:
        stream = await stack.api.open(as_dict(answer))
        await answer.text("one ")
        await until(lambda: any("one" in replica.client.get(key) for key in replica.client.keys("*:text:*")))
        replica.client.replicaof("NO", "ONE")
        await answer.text("lost ")
        await stream.until_text("one lost ")
        stack.proxy.target_port = replica.port
        stack.redis.kill()
        await answer.text("and found")
    assert ((await stream.rest())[-1]["status"], stream.text) == ("completed", "one lost and found")


async def test_the_blocking_client_publishes_and_hears_of_a_cancel_while_it_waits(stack):
    def work():
        with Client(stack.api.url, KEY) as client:
            with client.publish() as whole:
                whole.text("all")
            with client.publish() as stopped:
                model_closed = threading.Event()
                stopped.on_stop(model_closed.set)
                client.cancel(stopped.task_id)
                assert model_closed.wait(10)
                stopped.text("never")
                raise SystemExit("the write has not ended the block")
            with pytest.raises(ZeroDivisionError), client.publish() as failed:
                failed.text(str(1 / 0))
            return [(answer.status, client.get(answer.task_id).text) for answer in (whole, stopped, failed)]

    assert await asyncio.to_thread(work) == [("completed", "all"), ("cancelled", ""), ("failed", "")]


@pytest.fixture
async def tee(stack):
    commands = []

    async def begin(channel, url=stack.api.url):
        env = {"TOKENTEE_URL": url, "TOKENTEE_API_KEY": KEY}
        commands.append(await Command.start([*TOKENTEE, "publish", "--channel", channel], stack.folder, env))
        return commands[-1]

    yield begin
    for command in commands:
        command.kill()


async def test_the_command_copies_its_input_byte_for_byte_and_publishes_it_as_text(stack, tee):
    command, viewer = await tee("log"), await stack.api.open("/v1/channels/log/events")
    data = "\ufeff\x1b[1mé\r\n".encode() + b"\xff" + "世".encode()
    command.process.stdin.write(data[:-1])
    await viewer.until_text("\x1b[1mé\r\n\ufffd")
    out, _ = await command.process.communicate(data[-1:])
    assert (command.process.returncode, out, (await viewer.until("done"))["status"]) == (0, data, "completed")
    assert viewer.text == "\x1b[1mé\r\n\ufffd世"


@pytest.mark.parametrize(("how", "code", "status"), [("cancel", 3, "cancelled"), ("signal", 130, "failed")])
async def test_the_command_ends_with_its_task_and_its_task_with_it(stack, tee, how, code, status):
    command, viewer = await tee(how), await stack.api.open(f"/v1/channels/{how}/events")
    command.process.stdin.write(b"a")
    event = await viewer.until("delta")
    await stack.api.cancel(event) if how == "cancel" else command.process.send_signal(signal.SIGINT)
    assert (await asyncio.wait_for(command.process.wait(), 20), (await viewer.until("done"))["status"]) == (
        code,
        status,
    )


async def test_without_a_gateway_the_command_still_copies(stack, tee):
    code, out, errors = await (await tee("none", stack.upstream.origin)).finish(b"kept")
    assert (code, out, "only to standard output" in errors) == (1, "kept", True)
