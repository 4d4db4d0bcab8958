import asyncio
import inspect
import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
import standardwebhooks

from tests.integration.clients.cutter import INSIDE_THE_SECOND, PIECES, cutting_after
from tests.integration.clients.helpers import KEY, KEYED, SECRET, Command, Reader
from tests.support.processes import free_port, until
from tests.support.stack import Stack
from tokentee import AsyncClient, Client
from tokentee.client import ApiError, Delta, InvalidWebhook, Unreachable, verify_webhook

HOOKS = f'[webhooks.acme]\nurl = "ORIGIN/hook"\nsecret = "{SECRET}"\n'


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=HOOKS, heartbeat=0.2, **KEYED) as shared:
        yield shared


@pytest.fixture
def client(stack, connect):
    return connect(stack.api.url)


async def test_submit_stream_and_wait(stack, client):
    case = stack.upstream.says("你好", " 🎉", "\u2028\r\n")
    task = await client.submit(case.request, metadata={"n": 1})

    reader = Reader(client.stream(task))
    events = await reader.rest()

    assert (reader.text, events[0].metadata, events[-1].status) == ("你好 🎉\u2028\r\n", {"n": 1}, "completed")
    assert {(event.task_id, event.msg_id) for event in events} == {(task.task_id, task.msg_id)}
    assert (await client.wait(task.task_id)).text == reader.text
    assert (await Reader(client.stream(task, after=events[-2].id)).rest()) == events[-1:]
    assert (await Reader(client.stream(task, after=events[-1].id)).rest()) == []


async def test_a_wait_that_times_out_leaves_the_task_and_cancel_stops_it(stack, client):
    case = stack.upstream.case()
    task = await client.submit(case.request)
    call = await case.call()
    with pytest.raises(TimeoutError):
        await client.wait(task, timeout=0.05)
    assert (await client.get(task)).status == "running"

    assert (await client.cancel(task)).status == "cancelled"

    await call.wait_closed()
    await client.delete(task)
    with pytest.raises(ApiError) as refusal:
        await client.wait(task)
    assert (refusal.value.status, refusal.value.code) == (404, "task_not_found")


async def test_bubbles_join_steps_and_any_name_survives_the_url(stack, client):
    channel, msg_id = f"频道 ?#%2F{id(client)}", "a&b=c +%41"
    await client.wait(await client.submit(stack.upstream.says("other").request, channel=channel))
    await client.wait(await client.submit(stack.upstream.says("one ").request, channel=channel, msg_id=msg_id))
    case, seen = stack.upstream.case(), set()
    await client.submit(case.request, channel=channel, msg_id=msg_id, step=1)
    (await case.call()).text("two")

    async for bubble in client.bubbles(channel, msg_id=msg_id):
        seen.add(bubble.msg_id)
        if bubble.status == "cancelled":
            break
        if bubble.text == "one two":
            assert [task.status for task in await client.cancel_message(channel, msg_id)] == ["completed", "cancelled"]

    assert (seen, bubble.text, bubble.step) == ({msg_id}, "one two", 1)
    with pytest.raises(ValueError, match="no /"):
        await client.tasks(channel + "/events")


async def test_a_submit_whose_reply_is_lost_makes_one_task(stack, proxy, connect):
    case, lost = stack.upstream.says("once"), proxy.swallow_reply(b"", b"202 Accepted")
    client, channel = connect(proxy.url), f"lost {proxy.port}"

    task = await client.wait(await client.submit(case.request, channel=channel))

    assert lost.is_set()
    assert [found.task_id for found in await client.tasks(channel)] == [task.task_id]
    assert len(case.calls) == 1


async def test_a_stream_resumes_after_a_cut_and_after_missed_heartbeats(stack, proxy, connect):
    case, client = stack.upstream.case(), connect(proxy.url, timeout=1)
    reader = Reader(client.stream(await stack_task(stack, case)))
    call = await case.call()
    call.text("one ")
    await reader.until_text("one ")

    proxy.refuse()
    call.text("two ")
    tried = proxy.connections_made
    await until(lambda: proxy.connections_made > tried)
    proxy.heal()
    await reader.until_text("one two ")
    proxy.blackhole()
    proxy.heal()
    call.text("three")
    call.finish()

    events = await reader.rest()
    assert "".join(event.text for event in events if isinstance(event, Delta)) == "one two three"


async def stack_task(stack, case, **fields):
    return (await stack.api.submit(case, **fields))["taskId"]


async def test_a_cut_in_the_middle_of_an_event_loses_and_repeats_nothing(stack, connect):
    case = stack.upstream.case()
    async with cutting_after(INSIDE_THE_SECOND, stack.gateways[0].port) as (url, cut):
        client = connect(url)
        reader = Reader(client.stream(await client.submit(case.request)))
        call = await case.call()
        for piece in PIECES:
            call.text(piece)
            await reader.until_text(call.sent_text)
        call.finish()

        assert (await reader.rest())[-1].status == "completed"
        assert cut.is_set() and reader.text == "".join(PIECES)


async def test_streams_outlast_a_gateway_that_shuts_down_or_is_killed(stack):
    gateway, case = await stack.add_gateway(), stack.upstream.case()
    async with AsyncClient(gateway.api.url, KEY) as client:
        task = await client.submit(case.request, channel="restarts")
        call, of_task, of_channel = await case.call(), Reader(client.stream(task)), client.watch("restarts")
        heard = ""
        for word, ending in (("one ", signal.SIGTERM), ("two ", signal.SIGKILL), ("three", None)):
            call.text(word)
            await of_task.until_text(call.sent_text)
            while heard != call.sent_text:
                heard += getattr(await anext(of_channel), "text", "")
            if ending:
                gateway.signal(ending)
                await gateway.exited()
                gateway.start()
        call.finish()
        assert (await of_task.rest())[-1].status == (await anext(of_channel)).status == "completed"
        await of_channel.aclose()


async def test_leaving_a_loop_closes_its_connection(stack, client):
    case = stack.upstream.case()
    task = await client.submit(case.request, cancel_if_unwatched_for=1)
    async for _ in client.stream(task):
        break
    await until(lambda: is_cancelled(client, task))


async def is_cancelled(client, task):
    """Unlike `get`, the list does not count as watching."""
    return any(one.task_id == task.task_id and one.status == "cancelled" for one in await client.recent_tasks())


async def test_many_open_streams_do_not_hold_up_a_cancel_and_long_channels_are_paged(stack):
    async with AsyncClient(stack.api.url, KEY) as client:
        await client.cancel_message("many", "m")
        ids = [(await client.submit({}, channel="many", msg_id="m", step=step)).task_id for step in range(102)]
        task = await client.submit(stack.upstream.case().request)
        readers = [Reader(client.stream(task)) for _ in range(110)]
        await until(lambda: all(reader.events for reader in readers))
        await client.cancel(task)
        assert {(await reader.rest())[-1].status for reader in readers} == {"cancelled"}
        assert [task.task_id for task in await client.tasks("many")] == ids


async def test_a_minted_token_does_what_it_says_and_no_more(stack, client, connect):
    task = await client.submit(stack.upstream.says("hello").request, channel="tokens")
    token = await client.mint_token(channel="tokens", scopes=["read"], ttl=600)
    viewer = connect(stack.api.url, token.token)

    assert datetime.fromisoformat(token.expires_at) < datetime.now(UTC) + timedelta(seconds=602)
    assert (await viewer.wait(task)).text == "hello"
    with pytest.raises(ApiError) as refusal:
        await viewer.cancel(task)
    assert refusal.value.status == 403


async def test_a_real_webhook_verifies_and_a_changed_or_stale_one_does_not(stack):
    task_id = await stack_task(stack, stack.upstream.says("保存"))
    [hook, *_] = await until(lambda: [call for call in stack.upstream.others if call.headers["webhook-id"] == task_id])
    then = datetime.now(UTC) - timedelta(minutes=6)
    stale = {
        "webhook-timestamp": str(int(then.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(SECRET).sign(task_id, then, hook.body.decode()),
    }

    task = verify_webhook(SECRET, hook.headers, hook.body)

    assert (task.task_id, task.status, task.text) == (task_id, "completed", "保存")
    for headers, body in ((hook.headers, hook.body + b" "), ({}, hook.body), (hook.headers | stale, hook.body)):
        with pytest.raises(InvalidWebhook):
            verify_webhook(SECRET, headers, body)


async def test_errors_name_their_cause(stack, client, connect):
    with pytest.raises(ApiError, match="nowhere") as refusal:
        await client.submit({}, upstream="nowhere")
    assert (refusal.value.status, refusal.value.code) == (422, "unknown_upstream")
    down = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unreachable, match=down):
        await Reader(connect(down, retry_for=0.1).watch("c")).rest()
    with pytest.raises(ValueError, match="URL must look like"):
        connect("localhost:8000")
    await client.close()
    with pytest.raises(RuntimeError, match="closed"):
        await client.get("t")


async def test_a_proxy_is_retried_as_late_as_it_asks_and_a_foreign_server_is_named(stack):
    asked = []

    async def busy_then_foreign(call):
        asked.append(time.monotonic())
        call.reply(*((503, b"<html>busy", {"retry-after": "1"}) if len(asked) == 1 else (200, b"<html>")))

    async with AsyncClient(stack.upstream.origin, KEY) as client:
        with pytest.raises(ApiError, match="does not answer like a tokentee gateway"):
            await client.submit(stack.upstream.case(busy_then_foreign).request)
    assert len(asked) == 2
    assert asked[1] - asked[0] >= 1


FORKING = """
import json, os, sys
from concurrent.futures import ThreadPoolExecutor
from tokentee import Client

client = Client()
answer = lambda _: client.wait(client.submit(json.loads(sys.argv[1]))).text
print(*ThreadPoolExecutor(3).map(answer, range(3)), flush=True)
if not os.fork():
    sys.exit(print(answer(0)))
os.wait()
print(answer(0))
"""


async def test_a_script_may_use_the_environment_threads_and_fork_and_never_close(stack):
    env = {"TOKENTEE_URL": stack.api.url + "/", "TOKENTEE_API_KEY": KEY}
    request = json.dumps(stack.upstream.says("hi").request)
    python = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, request]
    script = await Command.start(python, stack.folder, env)
    assert await script.finish() == (0, "hi hi hi\nhi\nhi\n", "")


def test_both_clients_have_the_same_methods():
    def shape(kind):
        methods = {name: getattr(kind, name) for name in dir(kind) if name == "__init__" or name[0] != "_"}
        return {name: inspect.signature(method).parameters for name, method in methods.items()}

    assert shape(Client) == {name: given for name, given in shape(AsyncClient).items() if name != "run"}


async def test_the_commands_start_without_loading_the_client():
    code = "import sys, tokentee_cli.main; print(sorted({'aiohttp', 'tokentee.client'} & set(sys.modules)))"
    assert await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", code]) == b"[]\n"
