"""What the release with format 1 stored opens whole with today's code. The release itself fills Redis."""

import signal

import pytest

from tests.integration.access.credentials import KEYED
from tests.integration.clients.helpers import SECRET
from tests.support.api import text_of, types_of
from tests.support.processes import ROOT, TOKENTEE, need, until
from tests.support.samples import SAMPLES, dify, sse
from tests.support.venvs import new_venv, run

RELEASE = "03bb6bc"
TOML = f"""
[upstreams.dify]
kind = "dify"
url = "ORIGIN"
[webhooks.acme]
url = "ORIGIN/hook"
secret = "{SECRET}"
"""

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
async def release(tmp_path_factory):
    """The release's command, on the versions that it pinned."""
    folder = tmp_path_factory.mktemp("release")
    run(need("git"), "archive", "--output", folder / "source.tar", RELEASE, cwd=ROOT)
    run("tar", "xf", "source.tar", cwd=folder)
    return [await new_venv(folder, "--constraint", folder / "constraints.txt", folder) / "tokentee"]


@pytest.fixture
async def stack(start, release):
    return await start(program=release, toml=TOML, lease=2, **KEYED)


async def upgrade(stack):
    """Kills the release's processes, and starts a gateway of today's code."""
    for process in (*stack.gateways, *stack.workers):
        process.kill()
    stack.gateways, stack.workers, stack.program = [], [], TOKENTEE
    await stack.add_gateway()


def without(task, *names):
    return {name: value for name, value in task.items() if name not in names}


def holds(now, before):
    """Later releases may add fields."""
    if isinstance(before, dict):
        return all(holds(now[name], value) for name, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before, strict=True))
    return now == before


async def test_finished_tasks_event_ids_msg_ids_and_tokens(stack):
    async def rich(call):
        call.reply(200, SAMPLES["openai"].whole)

    async def broken(call):
        call.text("half")
        call.cut()

    silent, slow = stack.upstream.case(), stack.upstream.says("你好\t", "\n🎉", " end", gap=0.05)
    bodies = [
        {"request": slow.request, "msgId": "m", "metadata": {"k": [1]}},
        {"request": stack.upstream.case(rich).request, "msgId": "m", "step": 1},
        {"request": stack.upstream.case(broken).request, "msgId": "failed"},
        {"request": silent.request, "msgId": "cancelled"},
    ]
    channel = await stack.api.open("/v1/channels/c/events")
    tasks = [await stack.api.submit(body["request"], channel="c", **without(body, "request")) for body in bodies]
    await silent.call()
    await stack.api.cancel(tasks[3])
    await channel.until(lambda _: types_of(channel.events).count("done") == 4)
    logs = [await stack.api.events(task) for task in tasks]
    tasks = [await stack.api.get(task) for task in tasks]
    stack.redis.client.delete(*stack.redis.client.keys(f"*:log:{tasks[1]['taskId']}"))  # As log_retention does.
    await stack.api.call("POST", "/v1/channels/c/messages/stopped-early/cancel")
    page_token = (await stack.api.call("POST", "/v1/tokens", {"channel": "c", "scopes": ["read"]}))[1]["token"]

    await upgrade(stack)

    stored = [without(task, "eventsUrl") for task in tasks]
    assert [task["status"] for task in tasks] == ["completed", "completed", "failed", "cancelled"]
    assert holds([await stack.api.get(task) for task in tasks], stored)
    assert holds((await stack.api.using(page_token).call("GET", "/v1/channels/c"))[1]["tasks"], stored)

    async def are_found(expected, **query):
        found = (await stack.api.call("GET", "/v1/tasks", params=query))[1]["tasks"]
        return [task["taskId"] for task in found] == [task["taskId"] for task in expected]

    await until(lambda: are_found(tasks[::-1]))
    assert await are_found(tasks[1::-1], msgId="m") and await are_found(tasks[2:3], status="failed")
    for index in (0, 2, 3):
        assert holds(await stack.api.using(None).events(tasks[index]["eventsUrl"]), logs[index])
    snapshot, done = await stack.api.events(tasks[1])
    assert holds(snapshot, {name: tasks[1][name] for name in ("text", "reasoning", "toolCalls")})
    assert holds(done, logs[1][-1])
    live = [event for event in channel.events if event["taskId"] == tasks[0]["taskId"]]
    for count, event in enumerate(live[:-1], 1):
        assert text_of(live[:count] + await stack.api.events(tasks[0], event["id"])) == tasks[0]["text"]
    resumed = await stack.api.open("/v1/channels/c/events", channel.events[-2]["id"])
    assert (await resumed.until("done"))["taskId"] == channel.events[-1]["taskId"]

    for body, task in zip(bodies, tasks, strict=True):
        status, again = await stack.api.call("POST", "/v1/tasks", body | {"channel": "c"})
        assert (status, again["taskId"]) == (200, task["taskId"])
    assert (await stack.api.call("POST", "/v1/tasks", {"request": {}, "channel": "c", "msgId": "m"}))[0] == 409
    assert (await stack.api.submit({}, channel="c", msgId="stopped-early"))["status"] == "cancelled"
    assert (await stack.api.call("DELETE", f"/v1/tasks/{tasks[0]['taskId']}"))[0] == 204


async def test_running_and_queued_tasks_and_the_outbox(stack):
    running, agent = stack.upstream.case(), stack.upstream.case()
    restarted = await stack.api.submit(running, channel="c", msgId="m")
    lost = await stack.api.submit(agent.request | {"user": "ann"}, upstream="dify")
    (await running.call()).text("first")
    (await agent.call()).write(sse(dify("message", task_id="run-1", answer="so far")))
    before = await stack.api.open(restarted)
    await before.until_text("first")
    await (await stack.api.open(lost)).until_text("so far")
    stack.workers[0].kill()
    queued = await stack.api.submit(stack.upstream.says("waited"), channel="c", msgId="m", step=1)
    to_cancel = await stack.api.submit(stack.upstream.case(), channel="c", msgId="unwanted")
    cancelled = await stack.api.cancel(await stack.api.submit(stack.upstream.case()))

    await upgrade(stack)

    assert holds(await stack.api.get(restarted), {"status": "running", "text": "first", "attempt": 1})
    assert holds(await stack.api.get(queued), {"status": "queued", "step": 1})
    _, bubble = await stack.api.call("POST", "/v1/channels/c/messages/unwanted/cancel")
    assert holds(bubble["tasks"], [{"taskId": to_cancel["taskId"], "status": "cancelled"}])
    assert [each["name"] for each in (await stack.api.call("GET", "/v1/upstreams"))[1]["upstreams"]] == [
        "default",
        "dify",
    ]
    after = await stack.api.open(restarted, before.events[-1]["id"])
    steps = await stack.api.open("/v1/channels/c/events?msgId=m")
    await stack.add_worker()
    again = await running.call(1)
    again.text("second")
    again.finish()

    assert (text_of(before.events + await after.rest()), again.body) == ("second", running.calls[0].body)
    await steps.until(lambda _: types_of(steps.events).count("done") == 2)
    assert text_of(steps.events, queued["taskId"]) == "waited"
    assert holds(await stack.api.finished(lost), {"text": "so far", "error": {"code": "worker_lost"}})
    others = stack.upstream.others
    await until(lambda: any(call.target == "/v1/chat-messages/run-1/stop" for call in others))
    await until(lambda: any(call.headers.get("webhook-id") == cancelled["taskId"] for call in others))


async def test_a_rolling_deploy_with_both_releases_running(stack):
    old_gateway, old_worker, first = stack.gateways[0], stack.workers[0], stack.upstream.case()
    await old_gateway.api.submit(first, channel="c", msgId="m")
    (await first.call()).text("old ")
    stack.program = TOKENTEE
    new_gateway, _ = await stack.add_gateway(), await stack.add_worker()
    streams = [await gateway.api.open("/v1/channels/c/events?msgId=m") for gateway in (old_gateway, new_gateway)]
    old_worker.signal(signal.SIGTERM)
    await until(lambda: "worker draining" in old_worker.output)

    first.calls[0].text("worker, ")
    first.calls[0].finish()
    await old_worker.exited()
    await old_gateway.api.submit(stack.upstream.says("new worker"), channel="c", msgId="m", step=1)

    for stream in streams:
        await stream.until_text("old worker, new worker")
        assert (await stream.until("done"))["status"] == "completed"

    # The old gateway ends a task that no new process has seen, and leaves.
    unseen = await old_gateway.api.open("/v1/channels/c/events?msgId=unseen")
    await old_gateway.api.call("POST", "/v1/channels/c/messages/unseen/cancel")
    await old_gateway.api.submit({}, channel="c", msgId="unseen")
    await unseen.until("done")
    old_gateway.signal(signal.SIGTERM)

    async def statuses():
        return [task["status"] for task in (await new_gateway.api.call("GET", "/v1/tasks"))[1]["tasks"]]

    await until(lambda: _equals(statuses, ["cancelled", "completed", "completed"]))
    assert (await new_gateway.api.call("GET", "/v1/tasks?status=running"))[1]["tasks"] == []


async def _equals(read, expected):
    return await read() == expected
