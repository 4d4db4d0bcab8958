"""Jobs for the interfaces suite that no ordinary chat brings, and that must still hold up nobody."""

import asyncio
import itertools
import json
import random
import time

from benchmarks.load import each
from benchmarks.model import at_once
from tests.support.processes import until
from tests.support.upstream import openai_chunk

TOML = '[upstreams.agent]\nkind = "sse"\nurl = "MODEL"\n[upstreams.small]\nurl = "MODEL"\nconcurrency = 10\n'
MB = 1_000_000


async def _ended(system, answer):
    response = await system.api.request("GET", answer.path)
    last = json.loads((await response.read()).rpartition(b"\ndata: ")[2])
    assert last["status"] == "completed", last


async def snapshots(system, timed, size):
    """An `sse` upstream sends small events, of which every tenth is a snapshot."""
    answer = await system.ask(upstream="agent")
    events = [b'data: {"type":"%b","text":"x"}\n\n' % (b"delta" if n % 10 else b"snapshot") for n in range(size)]
    async with timed("agent with snapshots", f"{size:,} events"):
        answer.send_raw(b"".join(events))
        answer.finish()
        await _ended(system, answer)


async def published(system, timed, size):
    """Over HTTP: `data` events in batches of 5,000, then one file of 100 bytes for each of them."""
    task, events = await system.api.open_task(), [{"type": "data", "name": "n", "data": 1}] * 5000
    async with timed("publish, small events", f"{size:,} events"):
        for batch in range(1, size // len(events) + 1):
            await system.api.publish(task, batch, events)
    async with timed("publish, one file", f"{size * 100 // MB} MB"):
        file = {"type": "data", "name": "file", "data": "A" * size * 100}
        reply = await system.api.publish(task, batch + 1, [file, {"type": "done"}])
    assert reply == (200, {"status": "completed", "batch": batch + 1})


async def stopped_steps(system, timed, size):
    """A token stops a msgId, then submits steps of it with 65 KB of metadata each, also once they are refused."""
    _, minted = await system.api.call("POST", "/v1/tokens", {"channel": f"of-{size}", "scopes": ["submit", "cancel"]})
    page = system.api.using(minted["token"])
    await page.call("POST", f"/v1/channels/of-{size}/messages/m/cancel")
    body = {"request": {}, "msgId": "m", "metadata": "x" * 65_000}
    async with timed("a token's steps of 65 KB", f"{size:,} steps"):
        replies = await each(lambda step: page.call("POST", "/v1/tasks", body | {"step": step}), range(size), 20)
    assert {status for status, _ in replies} <= {202, 429}


async def steps(system, timed, size):
    """Queued steps of one bubble are submitted, then cancelled in one call."""
    fields = {"channel": f"of-{size}", "msgId": "m", "upstream": "unserved"}
    async with timed("steps of a bubble, submit", f"{size:,} steps"):
        await each(lambda step: system.api.submit({}, step=step, **fields), range(size))
    async with timed("steps of a bubble, cancel", f"{size:,} steps"):
        _, bubble = await system.api.call("POST", f"/v1/channels/of-{size}/messages/m/cancel")
    assert len(bubble["tasks"]) + bubble.get("omitted", 0) == size


async def backlog(system, timed, size):
    """A channel of queued tasks is opened. Once they are all cancelled, it is resumed from where that viewer left."""
    path, fields = f"/v1/channels/of-{size}", {"channel": f"of-{size}", "upstream": "unserved"}
    await each(lambda n: system.api.submit({}, msgId=f"m{n // 1000}", step=n % 1000, **fields), range(size))

    async def read(last_id=None):
        stream = await system.api.open(path + "/events", last_id)
        await stream.until(lambda _: len(stream.events) == size)
        stream.close()
        return stream.events[-1]["id"]

    async with timed("channel of queued tasks, open", f"{size:,} tasks"):
        last_id = await read()
    for bubble in range(size // 1000):
        await system.api.call("POST", f"{path}/messages/m{bubble}/cancel")
    async with timed("channel of finished tasks, resume", f"{size:,} tasks"):
        await read(last_id)


async def large_submits(system, timed, size):
    """Submits of 30 MB, all at once. Those that the gateway has no room for are sent again."""
    body = json.dumps({"request": {"image": "A" * 30 * MB}, "upstream": "unserved"}).encode()

    async def pieces():
        for start in range(0, len(body), MB):
            yield body[start : start + MB]

    async def submit():
        status, headers = 503, {"Content-Length": str(len(body))}
        while status == 503:
            async with await system.api.request("POST", "/v1/tasks", headers, data=pieces()) as response:
                status, task = response.status, await response.json()
        await system.api.cancel(task)

    async with timed("submits of 30 MB at once", f"{size:,} submits"):
        await asyncio.gather(*(submit() for _ in range(size)))


async def unread_listings(system, timed, size):
    """Listings of a channel of 6 MB, whose replies nobody reads."""
    for _ in range(12):
        await _ended(system, await system.ask(at_once(85_000), channel=f"of-{size}"))
    async with timed("listings that nobody reads", f"{size:,} listings"):
        path = f"/v1/channels/of-{size}"
        responses = await asyncio.gather(*(system.api.request("GET", path) for _ in range(size)))
    for response in responses:
        assert response.status in (200, 503)
        response.close()


async def large_pages(system, timed, size):
    """All pages of a channel whose tasks have 5 MB each."""
    for _ in range(size):
        answer = await system.ask(channel=f"of-{size}")
        answer.send_raw(openai_chunk({"content": "x" * 5 * MB}))
        answer.finish()
        await _ended(system, answer)
    async with timed("listing of 5 MB tasks", f"{size:,} tasks"):
        lengths, after = [], ""
        while after is not None:
            _, page = await system.api.call("GET", f"/v1/channels/of-{size}?after={after}")
            lengths, after = lengths + [len(task["text"]) for task in page["tasks"]], page["next"]
    assert lengths == [5 * MB] * size


async def large_event(system, timed, size):
    """One event, which goes to Redis and from there to a viewer."""
    answer = await system.ask(upstream="agent")
    async with timed("one event over 16 Mbit/s to Redis", f"{size / MB:g} MB"):
        answer.send_raw(b'event: file\ndata: "%b"\n\n' % (b"A" * size))
        answer.finish()
        await _ended(system, answer)


async def long_call_ids(system, timed, size):
    """Two tool calls with ids of 50 KB take turns."""
    answer = await system.ask()
    firsts = [{"index": n, "id": f"{n}" * 50_000, "function": {"name": "f"}} for n in range(2)]
    pieces = [{"index": n % 2, "function": {"arguments": "1"}} for n in range(size)]
    async with timed("tool calls with 50 KB ids", f"{size:,} pieces"):
        answer.send_raw(b"".join(openai_chunk({"tool_calls": [piece]}) for piece in firsts + pieces))
        answer.finish()
        await _ended(system, answer)


async def stored_tasks(system, timed, size):
    """Searches and erasures among this many stored tasks, of which one user has a tenth, and one channel 100."""
    api, label = system.api, f"{size:,} stored"
    await api.call("DELETE", "/v1/users/rest")

    async def store(number):
        user = "tenth" if number % 10 == 0 else "rest"
        task = await api.submit({}, upstream="unserved", channel=f"of-{number // 100}", msgId=f"m{number}", user=user)
        if number >= 50:
            await api.cancel(task)

    await each(store, range(size), 40)
    queries = {"nothing": "", "status": "status=queued", "user and status": "user=tenth&status=cancelled"}
    queries |= {"channel": "channel=of-3", "msgId": "msgId=m7", "what none has": "user=rest&status=failed"}
    for name, query in queries.items():
        async with timed(f"search by {name}", label) as times:
            for _ in range(20):
                began = time.monotonic()
                _, page = await api.call("GET", f"/v1/tasks?{query}")
                times.append(time.monotonic() - began)
        assert len(page["tasks"]) == {"msgId": 1, "what none has": 0}.get(name, 50)
    async with timed("a refresh of the console's Activity", label) as times:
        for _ in range(20):
            began = time.monotonic()
            assert [(await api.call("GET", f"/v1/{path}"))[0] for path in ("activity", "tasks")] == [200, 200]
            times.append(time.monotonic() - began)
    for name, path in (("a channel of 100", "channels/of-3"), ("a user who has a tenth", "users/tenth")):
        async with timed(f"erase {name}", label):
            assert (await api.call("DELETE", f"/v1/{path}"))[0] == 204
    assert (await api.call("GET", "/v1/tasks?user=tenth"))[1]["tasks"] == []


async def top_spenders(system, timed, size):
    """This many users have spent uneven amounts on each of 31 days, which are written straight into Redis."""
    api, redis, rng = system.api, system.redis.client, random.Random(size)
    await api.cancel(await api.submit({}, upstream="unserved", user="first"))
    prefix, _, today = max(await until(lambda: redis.keys("*:spenders:*"))).rpartition(":")
    for ago, start in itertools.product(range(31), range(0, size, 1000)):
        spent = {f"user-{number}": int(rng.lognormvariate(8, 2)) for number in range(start, start + 1000)}
        redis.zadd(f"{prefix}:{int(today) - ago}", spent)
        await asyncio.sleep(0)
    async with timed("top spenders of 31 days", f"{size:,} users a day"):
        assert len((await api.call("GET", "/v1/usage/users"))[1]["users"]) == 10


async def markdown(system, timed, size):
    """The console has text parsed: an ordinary answer, and the slowest that is known."""
    for name, piece in {"Markdown": "Some **bold** words, and `code`.\n\n- an item\n\n", "odd Markdown": "!["}.items():
        async with timed(f"parse {name}", f"{size:,} characters"):
            assert (await system.api.call("POST", "/v1/markdown", [(piece * size)[:size]]))[0] == 200


async def line(system, timed, size):
    """Tasks of 20 users are submitted to an upstream that takes ten calls at a time, until all have ended."""

    def submit(number):
        request = system.model.answer(at_once(5)).request()
        return system.api.submit(request, upstream="small", user=f"user-{number % 20}")

    async with timed("a line for ten calls at a time", f"{size:,} tasks"):
        ended = await each(system.api.finished, await each(submit, range(size)))
    assert {task["status"] for task in ended} == {"completed"}
