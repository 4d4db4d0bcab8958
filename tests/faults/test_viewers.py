"""Many viewers, frozen viewers, and gateways that shut down."""

import asyncio
import signal
import socket

import pytest

from tests.support.api import text_of, types_of
from tests.support.processes import until


async def frozen_viewer(gateway, task, window=4096):
    """Asks for the events, and reads nothing after the status line."""
    loop, client = asyncio.get_running_loop(), socket.socket()
    client.setblocking(False)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    await loop.sock_connect(client, ("127.0.0.1", gateway.port))
    await loop.sock_sendall(client, f"GET {task['eventsUrl']} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert await loop.sock_recv(client, 12) == b"HTTP/1.1 200"
    return client


async def flood(call, stream, megabytes):
    for n in range(megabytes):
        call.text(*(f"{n}.{piece:10000}" for piece in range(100)))
        await stream.until(lambda event, n=n: event.get("text", "").endswith(f"{n}.{99:10000}"))


async def viewers_of(gateway):
    metrics = await (await gateway.api.request("GET", "/metrics")).text()
    return float(metrics.partition("\ntokentee_viewers ")[2].split()[0])


async def test_frozen_viewers_cost_bounded_memory_and_are_dropped(start):
    stack = await start(frozen_timeout=3)
    gateway, case = stack.gateways[0], stack.upstream.case()
    task = await stack.api.submit(case)
    call, lively, slow = await case.call(), await stack.api.open(task), await stack.api.open(task)
    await slow.until("start")
    frozen, before = [await frozen_viewer(gateway, task) for _ in range(20)], gateway.rss

    await flood(call, lively, 20)

    assert gateway.rss - before < 60e6

    async def only_one_is_left():
        return await viewers_of(gateway) == 1

    await until(only_one_is_left)
    call.finish()
    assert text_of(await stack.api.events(task, slow.events[-1]["id"])) == call.sent_text
    for client in frozen:
        client.close()


async def test_a_slow_viewer_that_keeps_reading_is_not_dropped(start):
    stack = await start(frozen_timeout=2)
    task = await stack.api.submit(stack.upstream.says("x" * 15_000_000))
    await stack.api.finished(task)
    loop, received = asyncio.get_running_loop(), bytearray()
    with await frozen_viewer(stack.gateways[0], task, window=1 << 16) as client:
        began = loop.time()
        while b'"type":"done"' not in received[-500:]:
            received += (piece := await loop.sock_recv(client, 1 << 16))
            assert piece
            await asyncio.sleep(max(0, began + len(received) / 3e6 - loop.time()))
    assert received.count(b"x") >= 15_000_000


async def test_a_viewer_that_fell_behind_catches_up_from_the_log(stack):
    case = stack.upstream.case()
    task = await stack.api.submit(case, channel="behind")
    call, lively = await case.call(), await stack.api.open(task)
    late = [await stack.api.open(path) for path in (task, "/v1/channels/behind/events")]
    await flood(call, lively, 12)
    for stream in late:
        await stream.until(lambda event: event.get("text", "").endswith(f"11.{99:10000}"))
    call.text("live again")
    call.finish()
    for stream in late:
        await stream.until("done")
        assert (stream.text, "snapshot" in types_of(stream.events)) == (call.sent_text, False)


async def test_on_sigterm_a_gateway_exits_and_its_viewers_resume_elsewhere(start):
    stack = await start(gateways=2)
    old, new = stack.gateways
    case = stack.upstream.case()
    task = await old.api.submit(case)
    call, lively = await case.call(), await new.api.open(task)
    with await frozen_viewer(old, task):
        await flood(call, lively, 6)
        streams = [await old.api.open(task, lively.events[-1]["id"]) for _ in range(99)]
        call.text("before ")
        await asyncio.gather(*(stream.until("delta") for stream in streams))
        old.signal(signal.SIGTERM)
        await asyncio.gather(*(stream.rest() for stream in streams))
        assert await old.exited(10) == 0
    call.text("after")
    call.finish()
    for stream in streams:
        events = stream.events + await new.api.events(task, stream.events[-1]["id"])
        assert (text_of(events), events[-1]["status"]) == ("before after", "completed")


async def test_redis_connections_do_not_grow_with_tasks_or_viewers(stack):
    before = stack.redis.client.info("stats")["total_connections_received"]
    cases = [stack.upstream.case() for _ in range(500)]
    tasks = await asyncio.gather(*map(stack.api.submit, cases))
    streams = await asyncio.gather(*(gateway.api.open(task) for task in tasks for gateway in stack.gateways))
    for case in cases:
        (await case.call()).text(case.marker)
    await asyncio.gather(*(stream.until("delta") for stream in streams))
    for case in cases:
        case.calls[0].finish()
    assert [text_of(await stream.rest()) for stream in streams[::2]] == [case.marker for case in cases]
    assert stack.redis.client.info("stats")["total_connections_received"] == before


async def test_busy_streams_that_fall_silent_keep_nothing_back(start):
    """With this many, the worker lets tokens gather in each socket."""
    stack = await start()
    cases = [stack.upstream.case() for _ in range(900)]
    tasks = await asyncio.gather(*(stack.api.submit(case, channel="busy") for case in cases))
    calls, stream = [await case.call() for case in cases], await stack.api.open("/v1/channels/busy/events")
    for n in range(30):
        for call in calls:
            call.text(f"{n},")
        await asyncio.sleep(0.005)
    for _ in tasks:
        await stream.until(lambda event: event.get("text", "").endswith("29,"))
    assert {task["text"] for task in await asyncio.gather(*map(stack.api.get, tasks))} == {calls[0].sent_text}


async def test_a_crowd_on_one_task_gets_the_same_answer(stack):
    case = stack.upstream.case()
    task = await stack.api.submit(case)
    call, streams = await case.call(), await asyncio.gather(*(stack.api.open(task) for _ in range(700)))
    for n in range(50):
        call.text(f"{n},")
        streams.pop(n * 11).close()
        streams.append(await stack.api.open(task))
    call.finish()
    assert {text_of(events) for events in await asyncio.gather(*(stream.rest() for stream in streams))} == {
        call.sent_text
    }


async def test_a_gateway_hears_nothing_of_tasks_that_it_does_not_serve(stack):
    with stack.redis.client.pubsub() as tap:
        channels = stack.redis.client.pubsub_shardchannels()
        tap.ssubscribe(*channels)
        case = stack.upstream.case()
        stream = await stack.api.open(await stack.gateways[1].api.submit(case))
        (await case.call()).text("overheard")
        await stream.until("delta")
        case.calls[0].finish()
        await stream.rest()
        heard = list(iter(lambda: tap.get_message(timeout=0.01), None))
    assert len(channels) == 4
    assert len([message for message in heard if "overheard" in str(message["data"])]) == 1


async def test_a_finished_answer_is_small_once_its_log_has_expired(start):
    stack = await start(log_retention=0.1)
    client, pieces = stack.redis.client, [f"w{n:03}" for n in range(1000)]
    before = set(client.keys())
    await stack.api.events(await stack.api.submit(stack.upstream.says(*pieces, gap=0.0005), channel="c", msgId="m"))
    await until(lambda: not client.keys("*:log:*"))
    await until(lambda: not client.keys("*:updates"))  # The task's usage passes through that key.
    sizes = [client.memory_usage(key, 0) or 0 for key in set(client.keys()) - before]
    assert sum(sizes) <= 3 * len("".join(pieces)) + 2048


@pytest.mark.parametrize("seconds", [6, pytest.param(20, marks=pytest.mark.slow)])
async def test_idleness_causes_no_reconnects(stack, seconds):
    """Longer than redis-py's default socket timeout."""
    before = stack.redis.client.info("stats")["total_connections_received"]
    await asyncio.sleep(seconds)
    assert (await stack.api.finished(await stack.api.submit(stack.upstream.says("a", gap=seconds))))["text"] == "a"
    assert stack.redis.client.info("stats")["total_connections_received"] == before
