import asyncio
import base64
import json
import random
import resource
import sys

import pytest

from tests.integration.access.credentials import KEY, KEYED, OTHER_KEY, refusal, token
from tests.support.processes import until
from tests.support.stack import Stack
from tokentee_core.config.settings import MIB, Settings
from tokentee_gateway.http.body import DEEPEST, MOST_VALUES
from tokentee_gateway.routing.submit import MOST_METADATA_BYTES

LARGEST = Settings().max_body_bytes
MEMORY_CAP = 400 * MIB


def capped(process):
    """Past the cap an allocation fails, which shows as a 500 or a crash. Only Linux can set another's limit."""
    if sys.platform == "linux":
        resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


@pytest.fixture(scope="module")
async def tight(tmp_path_factory):
    limits = {
        "max_event_bytes": 10_000,
        "max_answer_bytes": 50_000,
        "max_viewers_per_tenant": 3,
        "max_viewers_per_token": 2,
        "max_early_cancels_per_tenant": 3,
        "max_early_cancels_per_token": 2,
        "worker_concurrency": 1,
    }
    async with Stack(tmp_path_factory.mktemp("tight"), **limits, **KEYED) as stack:
        capped(stack.gateways[0])
        capped(stack.workers[0])
        yield stack


def request_of(value):
    return b'{"request":{"x":%b}}' % value


SHAPES = {
    "ten times too deep": lambda: b"[" * DEEPEST * 10 + b"]" * DEEPEST * 10,
    "nothing but depth": lambda: b"[" * (LARGEST - 99),
    "ten times too many values": lambda: b"[%b0]" % (b"0," * MOST_VALUES * 10),
    "nothing but arrays": lambda: b"[%b0]" % (b"[]," * (LARGEST // 3 - 99)),
    "nothing but strings": lambda: b"[%b0]" % (b'"\\"",' * (LARGEST // 5 - 99)),
    "nothing but digits": lambda: b"[%b0]" % ((b"9" * 4000 + b",") * (LARGEST // 4001 - 1)),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_body_that_would_swell_is_refused_under_a_memory_cap(tight, shape):
    async def pieces():
        yield request_of(SHAPES[shape]())

    assert await refusal(tight.api, "POST", "/v1/tasks", data=pieces()) == (413, "body_too_complex")


async def raw(stack, head, body=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.gateways[0].port)
    writer.write(f"POST /v1/tasks HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n{head}\r\n\r\n".encode() + body)
    return reader, writer


async def test_ten_times_the_largest_body_is_refused_before_it_is_sent(tight):
    reader, writer = await raw(tight, f"Content-Length: {LARGEST * 10}")
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_body_of_unknown_length_is_refused_at_the_limit_and_the_rest_is_not_kept(tight):
    reader, writer = await raw(tight, "Transfer-Encoding: chunked")
    piece = b"%x\r\n%b\r\n" % (MIB, b" " * MIB)
    for sent in range(1, LARGEST * 10 // MIB + 1):
        writer.write(piece)
        await writer.drain()
        if sent == LARGEST // MIB + 1:
            assert b" 413 " in await reader.readline()
    assert tight.gateways[0].rss < LARGEST * 8
    writer.close()


async def test_a_ten_megabyte_image_passes_under_the_same_cap(tight):
    case, image = tight.upstream.says("a cat"), base64.b64encode(bytes(range(256)) * 30_000).decode()

    async def pieces():
        yield json.dumps({"request": case.request | {"image": image}}).encode()

    task = (await tight.api.call("POST", "/v1/tasks", data=pieces()))[1]
    assert (await tight.api.finished(task))["text"] == "a cat"
    assert case.calls[0].json["image"] == image


async def test_large_metadata_is_refused(tight):
    body = {"request": {}, "metadata": "x" * MOST_METADATA_BYTES * 10}
    assert await refusal(tight.api, "POST", "/v1/tasks", body) == (413, "metadata_too_large")


async def test_a_slow_body_is_cut_off(start):
    stack = await start(workers=0, body_timeout=0.3, **KEYED)
    reader, writer = await raw(stack, "Content-Length: 100", b"{")
    reply = await reader.read()
    assert b" 408 " in reply and b"body_timeout" in reply
    writer.close()


@pytest.mark.parametrize(
    ("pieces", "code"), [(["x" * 100_000], "event_too_large"), (["x" * 1000] * 500, "answer_too_large")]
)
async def test_an_upstream_that_says_too_much_fails_its_task(tight, pieces, code):
    case = tight.upstream.says(*pieces, gap=0.001)
    task = await tight.api.finished(await tight.api.submit(case))
    assert (task["status"], task["error"]["code"]) == ("failed", code)
    await case.calls[0].wait_closed()


async def test_viewers_are_limited_by_token_and_by_tenant(tight):
    path, browser = "/v1/channels/c/events", tight.api.using(token(channel="c"))
    streams = [await browser.open(path), await browser.open(path)]
    assert await refusal(browser, "GET", path) == (429, "too_many_viewers")
    streams.append(await tight.api.open(path))
    assert await refusal(tight.api, "GET", path) == (429, "too_many_viewers")
    assert await refusal(tight.api.using(OTHER_KEY), "GET", path) == (200, None)

    for stream in streams:
        stream.close()

    async def admitted():
        return await refusal(browser, "GET", path) == (200, None)

    await until(admitted)


async def test_early_cancels_are_limited_but_a_real_answer_can_always_be_stopped(tight):
    async def cancel(api, msg_id):
        return (await refusal(api, "POST", f"/v1/channels/early/messages/{msg_id}/cancel"))[0]

    browser = tight.api.using(token(channel="early"))
    assert [await cancel(browser, msg_id) for msg_id in "abca"] == [200, 200, 429, 200]
    assert [await cancel(tight.api, msg_id) for msg_id in "de"] == [200, 429]
    assert await cancel(tight.api.using(OTHER_KEY), "f") == 200

    task = await browser.submit(tight.upstream.case(), channel="early", msgId="real")
    assert await cancel(browser, "real") == 200
    assert (await browser.get(task))["status"] == "cancelled"


async def test_unfinished_tasks_are_limited_by_token_by_tenant_and_in_all(start):
    stack = await start(workers=0, max_unfinished_per_token=2, max_unfinished_per_tenant=3, max_queue=4, **KEYED)

    async def flood(api, count):
        body = {"request": {}, "channel": "c"}
        outcomes = await asyncio.gather(*(refusal(api, "POST", "/v1/tasks", body) for _ in range(count)))
        return outcomes.count((202, None)), set(outcomes) - {(202, None)}

    first = await stack.api.submit({}, channel="c", msgId="m")
    assert await flood(stack.api.using(token(channel="c")), 20) == (1, {(429, "too_many_tasks")})
    assert await flood(stack.api, 30) == (1, {(429, "too_many_tasks")})
    assert await flood(stack.api.using(OTHER_KEY), 40) == (1, {(503, "queue_full")})

    assert (await stack.api.submit({}, channel="c", msgId="m"))["taskId"] == first["taskId"]
    await stack.api.cancel(first)
    assert (await flood(stack.api, 2))[0] == 1


async def test_one_tenants_backlog_does_not_starve_another(tight):
    blocker, backlog, other = tight.upstream.case(), tight.upstream.case(), tight.upstream.case()
    await tight.api.submit(blocker)
    running = await blocker.call()
    for step in range(30):
        await tight.api.submit(backlog, channel="backlog", msgId="m", step=step)
    await tight.api.using(OTHER_KEY).submit(other)

    running.finish()
    await until(lambda: backlog.calls or other.calls)
    for call in backlog.calls:
        call.finish()

    (await other.call()).finish()
    await tight.api.call("POST", "/v1/channels/backlog/messages/m/cancel")


async def test_large_images_reach_the_model_unchanged_and_a_repeat_is_recognised(tight):
    case, chance = tight.upstream.says("seen"), random.Random(1)
    images = [{"url": "data:image/png;base64," + base64.b64encode(chance.randbytes(2 * MIB)).decode()} for _ in "ab"]
    request = case.request | {"images": images}
    task = await tight.api.submit(request, msgId="images")
    assert (await tight.api.finished(task))["text"] == "seen"
    assert case.calls[0].json["images"] == images
    assert (await tight.api.submit(dict(reversed(request.items())), msgId="images"))["taskId"] == task["taskId"]
    images[1]["url"] = images[1]["url"][:MIB] + "=" + images[1]["url"][MIB + 1 :]
    assert (await tight.api.call("POST", "/v1/tasks", {"request": request, "msgId": "images"}))[0] == 409
    status, reply = await tight.api.call("POST", "/v1/tasks", {"request": {}, "metadata": images[0]})
    assert (status, reply["error"]["code"]) == (413, "metadata_too_large")
