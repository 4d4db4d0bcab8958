import asyncio
import base64
import subprocess
import time

import pytest
from standardwebhooks import Webhook as Verifier

from tests.integration.access.credentials import KEYED, OTHER_KEY
from tests.support.processes import TOKENTEE, clean_env, until
from tests.support.stack import Stack
from tokentee_core.config.settings import Settings, Webhook
from tokentee_core.config.upstream import Upstream
from tokentee_core.errors import SettingsError
from tokentee_workers.outbox.dispatcher import HIDDEN_FOR
from tokentee_workers.worker import run_worker

SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
HOOKS = f"""
[webhooks.acme]
url = "ORIGIN/hooks/acme?password=hunter2"
secret = "{SECRET}"

[webhooks.rival]
url = "ORIGIN/hooks/rival"
secret = "{SECRET}"
"""


@pytest.fixture(scope="module")
async def hooked(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("hooked"), toml=HOOKS, **KEYED) as stack:
        stack.upstream.on_other = lambda call: None
        yield stack


def tries(stack, task):
    return [call for call in stack.upstream.others if call.headers["webhook-id"] == task["taskId"]]


async def delivery(stack, task, index=0, secret=SECRET):
    """Waits for that try, and checks its signature."""
    await until(lambda: len(tries(stack, task)) > index)
    call = tries(stack, task)[index]
    assert Verifier(secret).verify(call.body, call.headers) == call.json
    return call


def owed(stack):
    return stack.redis.client.keys("*:duty:*")


@pytest.mark.parametrize("status", ["completed", "failed", "cancelled"])
async def test_the_finished_task_is_delivered_signed(hooked, status):
    case = hooked.upstream.case()
    task = await hooked.api.submit(case, channel="c", metadata={"webhook": hooked.upstream.origin + "/mine"})
    call, stream = await case.call(), await hooked.api.open(task)
    call.text("你好 \N{LINE SEPARATOR}")
    await stream.until("delta")
    if status == "cancelled":
        await hooked.api.cancel(task)
    else:
        call.finish() if status == "completed" else call.cut()

    hook = await delivery(hooked, task)
    hook.reply(200)

    assert hook.target == "/hooks/acme?password=hunter2"
    assert hook.json == await hooked.api.get(task) | {"status": status, "eventsUrl": task["eventsUrl"].split("?")[0]}
    await until(lambda: not owed(hooked))
    assert len(tries(hooked, task)) == 1


async def test_a_refused_delivery_is_repeated_and_a_redirect_is_not_followed(hooked):
    task = await hooked.api.submit(hooked.upstream.says("hi"))
    (await delivery(hooked, task, 0)).reply(307, headers={"location": hooked.upstream.origin + "/elsewhere"})
    (await delivery(hooked, task, 1)).cut()
    (await delivery(hooked, task, 2)).reply(202)

    await until(lambda: not owed(hooked))
    assert len({(call.target, call.body) for call in tries(hooked, task)}) == 1
    output = hooked.workers[0].output
    assert '"cause":"status 307","try":1,"nextIn":1}' in output and '"try":2,"nextIn":2}' in output
    assert "hunter2" not in output


async def test_one_tenants_stuck_receiver_holds_up_no_other(hooked):
    stuck = [await hooked.api.submit(hooked.upstream.says()) for _ in range(40)]
    await delivery(hooked, stuck[0])

    hook = await delivery(hooked, await hooked.api.using(OTHER_KEY).submit(hooked.upstream.says()))
    hook.reply(200)

    assert hook.target == "/hooks/rival"
    assert not tries(hooked, stuck[0])[0].closed.is_set()


async def test_a_task_cancelled_before_any_worker_started_is_delivered_and_a_deleted_one_is_not(start):
    secret = subprocess.check_output([*TOKENTEE, "key", "--webhook"], text=True, env=clean_env()).strip()
    stack = await start(workers=0)
    deleted, cancelled = await stack.api.submit({}), await stack.api.submit({})
    await stack.api.call("DELETE", f"/v1/tasks/{deleted['taskId']}")
    await stack.api.cancel(cancelled)

    await stack.add_worker(webhook_url=stack.upstream.origin + "/hook", webhook_secret=secret)

    assert (await delivery(stack, cancelled, secret=secret)).json["status"] == "cancelled"
    await until(lambda: not owed(stack))
    assert not tries(stack, deleted)


async def test_without_any_worker_the_outbox_keeps_nothing_longer_than_its_task(start):
    stack = await start(workers=0, task_retention=1)
    redis = stack.redis.client
    await stack.api.cancel(first := await stack.api.submit({}))
    (schedule,) = redis.keys("*:duties:*")

    async def later_tasks_have_replaced_the_first():
        await stack.api.cancel(await stack.api.submit({}))
        return redis.zscore(schedule, first["taskId"]) is None

    await until(later_tasks_have_replaced_the_first)
    assert [ttl for key in [schedule, *owed(stack)] if (ttl := redis.pttl(key)) == -1 or ttl > 1000] == []


async def test_a_tenant_that_the_workers_have_no_webhook_for_gets_no_item(start):
    stack = await start()
    await stack.api.finished(await stack.api.submit(stack.upstream.says("hi")))
    assert owed(stack) == []


async def test_another_worker_delivers_what_a_dead_one_had_in_hand(start):
    stack = await start(toml=HOOKS, **KEYED)
    stack.upstream.on_other = lambda call: None
    task = await stack.api.submit(stack.upstream.says("hi"))
    await delivery(stack, task)

    stack.workers[0].kill()
    await stack.add_worker()
    # The item is hidden from others for a while. That wait is checked, then skipped.
    (lane,) = stack.redis.client.keys("*:duties:webhook:acme")
    assert stack.redis.client.zscore(lane, task["taskId"]) / 1000 <= time.time() + HIDDEN_FOR
    stack.redis.client.zadd(lane, {task["taskId"]: 0}, xx=True)

    assert (await delivery(stack, task, 1)).json["text"] == "hi"


@pytest.mark.parametrize(
    ("webhook", "cause"),
    [
        (Webhook("app.example/hunter2", SECRET), "Invalid url"),
        (Webhook("http://[hunter2", SECRET), "Invalid url"),
        (Webhook("http://127.0.0.1"), "needs either"),
        (Webhook("http://127.0.0.1", secret_env="NOT_SET_ANYWHERE"), "needs either"),
        (Webhook("http://127.0.0.1", "hunter2"), "Invalid secret"),
        (Webhook("http://127.0.0.1", "hunter2!" * 8), "Invalid secret"),
    ],
)
async def test_a_bad_webhook_stops_start_up_and_is_not_printed(hooked, webhook, cause):
    upstreams = {"default": Upstream(url=hooked.upstream.url)}
    with pytest.raises(SettingsError, match=cause) as error:
        settings = Settings(redis_url=hooked.redis.url, upstreams=upstreams, webhooks={"acme": webhook})
        await run_worker(settings, asyncio.Event(), asyncio.Event())
    assert "[webhooks.acme]" in str(error.value) and "hunter2" not in str(error.value)
