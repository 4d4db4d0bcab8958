"""Finding tasks in the store and in the log, and erasing a channel or a user."""

import asyncio
import itertools
import json
from compression import zstd
from contextlib import suppress

import pytest
import redis

from tests.integration.access.credentials import KEY, OTHER_KEY, refusal
from tests.integration.users.helpers import new_name, page, spends, usage_of
from tests.support.processes import until
from tokentee import AsyncClient


async def found(api, **query):
    """The taskIds of all pages."""
    ids = []
    while True:
        status, reply = await api.call("GET", "/v1/tasks", params=query)
        assert status == 200, reply
        ids += [task["taskId"] for task in reply["tasks"]]
        if not reply["next"]:
            return ids
        query["after"] = reply["next"]


async def fails(call):
    call.reply(400, {"error": {"message": "no"}})


async def test_every_combination_of_filters_finds_what_matches_newest_first(shared):
    rival, tasks = shared.api.using(OTHER_KEY), []
    cases = {
        "completed": shared.upstream.says("hi"),
        "failed": shared.upstream.case(fails),
        "running": shared.upstream.case(),
    }
    values = {
        "status": list(cases),
        "channel": ["c1", "c2", None],
        "user": ["null", None],
        "upstream": ["default", "other"],
    }
    for number, combination in enumerate(itertools.product(*values.values())):
        wanted = dict(zip(values, combination, strict=True)) | {"msgId": f"m{number % 2}", "step": number}
        task = await rival.submit(
            cases[wanted["status"]], **{name: wanted[name] for name in wanted if name != "status"}
        )
        await until(lambda task=task, wanted=wanted: has_status(rival, task, wanted["status"]))
        tasks.insert(0, wanted | {"taskId": task["taskId"]})

    filters = {"status": "failed", "channel": "c1", "user": "null", "upstream": "other", "msgId": "m1"}
    for size in range(len(filters) + 1):
        for query in map(dict, itertools.combinations(filters.items(), size)):
            expected = [task["taskId"] for task in tasks if query.items() <= task.items()]
            assert await found(rival, limit=5, **query) == expected, query
    assert await found(rival, status="running") == [task["taskId"] for task in tasks if task["status"] == "running"]
    assert await found(rival, status="queued") == await found(shared.api, **filters) == []
    async with AsyncClient(shared.api.url, OTHER_KEY) as client:
        assert [task.task_id for task in await client.search(limit=None)] == [task["taskId"] for task in tasks]
        assert len(await client.search(limit=3, msg_id="m1", user="null")) == 3
        for task in await client.search(status="running"):
            await client.cancel(task.task_id)


async def has_status(api, task, status):
    return (await api.get(task))["status"] == status


async def test_a_task_without_a_msg_id_is_found_by_its_task_id_until_it_expires(shared):
    task = await shared.api.finished(await shared.api.submit(shared.upstream.says("hi")))
    assert await found(shared.api, msgId=task["taskId"]) == [task["taskId"]]
    for server in shared.servers:
        for key in server.keys(f"*:task:{task['taskId']}"):
            server.delete(key)
    assert await found(shared.api, msgId=task["taskId"]) == []


@pytest.mark.parametrize("query", ["stauts=failed", "status=done", "user=", "limit=101", "after=x"])
async def test_a_query_that_is_not_understood_is_refused(shared, query):
    assert await refusal(shared.api, "GET", f"/v1/tasks?{query}") == (422, "invalid_request")


def everything_in(servers):
    """Every key and value, with the compressed blocks of replies opened."""
    reads = {
        b"string": ("GET",),
        b"hash": ("HGETALL",),
        b"list": ("LRANGE", 0, -1),
        b"set": ("SMEMBERS",),
        b"zset": ("ZRANGE", 0, -1),
        b"stream": ("XRANGE", "-", "+"),
    }
    texts = []
    for server in (redis.Redis(port=each.get_connection_kwargs()["port"]) for each in servers):
        for key in server.scan_iter(count=1000):
            if read := reads.get(server.type(key)):
                texts.append(repr((key, value := server.execute_command(read[0], key, *read[1:]))))
                for block in value if read[0] == "LRANGE" else ():
                    with suppress(zstd.ZstdError):
                        texts.append(repr(zstd.decompress(block)))
    return "\n".join(texts)


async def test_after_erasing_a_user_no_key_holds_their_text_or_name(shared, monkeypatch):
    name, secret, hooks = "zelda/fitz", "private-words", []
    monkeypatch.setattr(shared.upstream, "on_other", lambda call: (hooks.append(call.json), call.reply(500)))
    tagged = {"metadata": secret, "msgId": f"{secret}-id"}
    browsers = [page(shared, number, sub=name, channel=f"zelda-{number}") for number in range(70)]
    finished = shared.upstream.says(secret)
    for task in await asyncio.gather(*(browser.submit(finished, **tagged) for browser in browsers)):
        await shared.api.events(task)
    long_reply = shared.upstream.says(*[secret] * 400)
    async with await browsers[0].request(
        "POST", "/v1/chat/completions", json=long_reply.request | {"stream": True}
    ) as reply:
        await reply.read()
    running = shared.upstream.case()
    running.request["messages"].append({"role": "user", "content": secret})
    unfinished = [await browsers[1].submit(running, onBusy="queue") for _ in range(3)]
    deleted = await browsers[2].submit(running)
    await running.call(1)
    await shared.api.call("DELETE", f"/v1/tasks/{deleted['taskId']}")
    stream = await shared.api.open(unfinished[0])
    other = await shared.api.submit(spends(shared, 1, 1), channel="of-bob", user="bob")
    namesake = await shared.api.using(OTHER_KEY).submit(shared.upstream.says("hi"), user=name)
    assert secret in everything_in(shared.servers)

    async with AsyncClient(shared.gateways[1].api.url, KEY) as client:
        await client.delete_user(name)

    assert (await stream.rest())[-1]["status"] == "cancelled"
    await asyncio.gather(*(call.wait_closed() for call in running.calls))
    assert len(running.calls) == 2
    assert await found(shared.api, user=name) == await usage_of(shared.api, user=name) == []
    assert (await shared.api.finished(other))["status"] == "completed"
    assert await found(shared.api.using(OTHER_KEY), user=name) == [namesake["taskId"]]
    await shared.api.using(OTHER_KEY).call("DELETE", f"/v1/users/{name}")
    left = everything_in(shared.servers)
    assert (secret in left, "zelda" in left) == (False, False)
    await until(lambda: any(hook["taskId"] == deleted["taskId"] and hook["user"] is None for hook in hooks))
    assert any(hook["user"] == name for hook in hooks)


async def test_erasing_a_channel_leaves_other_channels_and_the_usage(shared):
    ann, channel, running = new_name("ann"), new_name("chat"), shared.upstream.case()
    kept = await shared.api.submit(shared.upstream.says("kept"), channel=channel + "x", user=ann)
    await shared.api.finished(await shared.api.submit(shared.upstream.says("doomed-text"), channel=channel, user=ann))
    for _ in range(110):
        await shared.api.submit(running, channel=channel, user=ann, onBusy="queue")
    call = await running.call()

    assert (await shared.api.call("DELETE", f"/v1/channels/{channel}"))[0] == 204

    await call.wait_closed()
    await shared.api.finished(kept)
    assert (await shared.api.call("GET", f"/v1/channels/{channel}"))[1]["tasks"] == []
    assert (await found(shared.api, user=ann), len(running.calls)) == ([kept["taskId"]], 1)
    assert "doomed-text" not in everything_in(shared.servers)
    assert (await usage_of(shared.api, user=ann))[0]["requests"] == 112


async def test_the_log_names_the_user_the_channel_the_trace_and_the_cause(shared):
    def line_of(task):
        lines = "".join(process.output for process in (*shared.gateways, *shared.workers)).splitlines()
        return [json.loads(line) for line in lines if f'"taskId":"{task["taskId"]}"' in line]

    async def submit(case):
        body = {"request": case.request, "channel": "logged", "user": "ann"}
        return (await shared.api.call("POST", "/v1/tasks", body, headers={"traceparent": f"00-{trace}-{'1' * 16}-01"}))[
            1
        ]

    trace = "ab" * 16
    failed, cancelled = await submit(shared.upstream.case(fails)), await submit(shared.upstream.case())
    await shared.api.cancel(cancelled)
    common = {"channel": "logged", "user": "ann", "traceId": trace, "tenant": "acme"}
    (failure,), (cancel,) = await until(lambda: line_of(failed)), await until(lambda: line_of(cancelled))
    assert failure.items() >= (common | {"message": "task failed", "upstreamStatus": 400}).items()
    assert cancel.items() >= (common | {"message": "task cancelled", "reason": "request"}).items()
