"""The console as it is deployed, and with what providers really send when they fail."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import uvicorn
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.browser.pages import ask, channel_of, open_activity, open_console, shows
from tests.integration.upstreams.conftest import KINDS, answered
from tests.integration.upstreams.test_recordings import RECORDINGS, kind_of
from tests.support.cluster import Cluster
from tests.support.nginx import shipped_nginx_before
from tests.support.processes import free_port, until
from tokentee_core.config.settings import Settings
from tokentee_gateway.app import Gateway

FAILED = [
    path for path in RECORDINGS if json.loads(path.with_suffix(".expected.json").read_bytes())["outcome"] == "failed"
]


async def use_every_page(stack, context, url):
    page, case = await open_console(context, url), stack.upstream.case()
    await ask(page, case.marker)
    (call := await case.call()).text("So **far**")
    await shows(page, {case.marker: "So far"})
    await page.reload()
    call.text(", so good")
    await shows(page, {case.marker: "So far, so good"})

    activity = await open_activity(context, url, f"activity?find={channel_of(page)}")
    await activity.locator("#tasks .id").click()
    await expect(activity.locator("#watched .text")).to_have_text("So far, so good")
    await activity.get_by_role("button", name="Cancel", exact=True).click()
    await activity.get_by_role("button", name="Cancel the task").click()
    await call.wait_closed()
    await expect(page.locator(".turn .state")).to_have_text("Stopped")
    await activity.get_by_role("link", name="Upstreams").click()
    await expect(activity.locator("#upstreams .state")).to_have_text(["Idle"])
    await activity.get_by_role("link", name="Usage").click()
    await expect(activity.locator("#days li")).to_contain_text(["1 request"])
    await asyncio.gather(page.close(), activity.close())


async def test_behind_the_shipped_nginx_and_on_a_cluster(start, context, tmp_path):
    async with Cluster(tmp_path) as cluster:
        stack = await start(redis_url=cluster.url)
        await use_every_page(stack, context, (await shipped_nginx_before(stack)).url)


async def test_mounted_under_a_prefix(start, context):
    stack = await start(gateways=0)
    gateway, port = Gateway(Settings(redis_url=stack.redis.url)), free_port()

    @asynccontextmanager
    async def lifespan(_):
        async with gateway:
            yield

    app = Starlette(routes=[Mount("/llm", gateway)], lifespan=lifespan)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve())
    try:
        await until(lambda: server.started)
        await use_every_page(stack, context, f"http://127.0.0.1:{port}/llm/")
    finally:
        server.should_exit = True
        await serving


@pytest.mark.parametrize("paths", [FAILED] if FAILED else [], ids=["all"] if FAILED else [])
async def test_recorded_errors_are_shown_in_the_providers_words(start, context, paths):
    stack = await start(toml=KINDS, upstream_retries=0)
    page = await open_console(context, stack.api.url)
    messages = []
    for path in paths:
        task, _ = await answered(stack, kind_of(path), [path.read_bytes()], channel=channel_of(page))
        messages.append(task["error"]["message"])

    await expect(page.locator(".turn .problem")).to_have_text(messages)
    await expect(page.locator(".turn .state")).to_have_text(["Failed"] * len(paths))
    await page.get_by_role("link", name="Details").last.click()
    await expect(page.locator("#task-error")).to_have_text(messages[-1])
