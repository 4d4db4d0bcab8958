import asyncio
import json
import signal
import sys

import httpx
import pytest
from playwright.async_api import expect

from tests.integration.clients.helpers import KEY, KEYED, SECRET, Reader, serve_example
from tests.support.api import Api, text_of
from tests.support.browser import chromium
from tests.support.processes import ROOT, Process, free_port, until
from tests.support.stack import Stack
from tests.support.upstream import openai_chunk
from tokentee import AsyncClient


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack")) as shared:
        yield shared


async def test_the_eventsource_page_streams_and_resumes(stack, proxy):
    source, port = (ROOT / "examples/eventsource.html").read_text(), free_port()
    assert len(source.splitlines()) <= 20
    (stack.folder / "index.html").write_text(source.replace("http://127.0.0.1:8000", proxy.url))
    files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
    await stack.own(Process(files, stack.folder, port=port)).listening()
    case = stack.upstream.case()
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(f"http://127.0.0.1:{port}/")
        await page.fill("#question", case.marker)
        await page.dblclick("button")
        call = await case.call()
        call.text("<b>你好</b> ")
        await expect(page.locator("#answer")).to_contain_text("你好", timeout=30_000)

        proxy.cut()
        call.text("🎉")
        call.finish()

        await expect(page.locator("#state")).to_have_text("completed", timeout=30_000)
        assert await page.text_content("#answer") == "<b>你好</b> 🎉"
        assert len(case.calls) == 1

        await page.route("**/events", lambda route: route.fulfill(status=502))
        await page.click("button")
        await expect(page.locator("#state")).to_have_text("The answer's stream was refused.", timeout=30_000)


async def test_the_backend_hands_out_a_token_runs_a_tool_and_saves_the_answer(start):
    port = free_port()
    stack = await start(toml=f'[webhooks.acme]\nurl = "http://127.0.0.1:{port}/webhook"\nsecret = "{SECRET}"', **KEYED)
    env = {"TOKENTEE_URL": stack.api.url, "TOKENTEE_API_KEY": KEY, "TOKENTEE_WEBHOOK_SECRET": SECRET}
    backend = await serve_example(stack, "backend", env, port=port)

    async def model(call):
        last = call.json["messages"][-1]
        if last["role"] == "tool":
            call.text(f"There are {last['content']}.")
            return call.finish()
        call.text("Counting. ")
        function = {"name": "count_words", "arguments": json.dumps({"text": "a b c"})}
        call.write(openai_chunk({"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}))
        return call.finish("tool_calls")

    case, answer = stack.upstream.case(model), "Counting. There are 3."
    async with httpx.AsyncClient(base_url=backend.url, timeout=30, trust_env=False) as browser:
        handed = (await browser.post("/token")).json()
        assert (await browser.post("/chat", json={"prompt": case.marker, "msgId": "m1"})).status_code == 202
        async with AsyncClient(stack.api.url, handed["token"]) as viewer, asyncio.timeout(30):
            async for bubble in viewer.bubbles(handed["channel"]):
                if bubble.finish_reason == "stop":
                    break
        assert (bubble.msg_id, bubble.text) == ("m1", answer)
        assert case.calls[1].json["messages"][2]["tool_call_id"] == "c1"

        async def saved():
            return (await browser.get("/answers")).json() == {"m1": {"status": "completed", "text": answer}}

        await until(saved)
        assert (await browser.post("/webhook", json={"text": "unsigned"})).status_code == 401
        browser.cookies.clear()
        assert (await browser.get("/answers")).json() == {}
    assert "Traceback" not in backend.output


@pytest.fixture(scope="module")
async def host(stack):
    env = {"TOKENTEE_REDIS_URL": stack.redis.url, "TOKENTEE_HEARTBEAT": "0.3"}
    app = await serve_example(stack, "mounted", env, "--timeout-graceful-shutdown", 1)
    app.api = Api(app.url + "/tokentee", stack.session)
    await until(app.api.ready)
    return app


async def test_the_mounted_gateway_streams_resumes_and_cancels(stack, host):
    root, case = Api(host.url, stack.session), stack.upstream.case()
    assert await root.call("GET", "/") == (200, {"hello": "from the host app"})
    task = await host.api.submit(case)
    call, first = await case.call(), await root.open(task["eventsUrl"])
    call.text("一 ")
    await first.until_text("一 ")
    assert await asyncio.wait_for(first.response.content.readuntil(b": ping"), 30)
    first.close()
    call.text("二")
    second = await host.api.open(task, first.events[-1]["id"])
    await second.until_text("二")

    await host.api.cancel(task)

    await call.wait_closed()
    assert (await second.rest())[-1]["status"] == "cancelled"
    assert "Traceback" not in host.output


async def test_the_mounted_gateway_notices_a_viewer_leave(stack, host):
    case = stack.upstream.case()
    body = {"request": case.request, "cancelIfUnwatchedFor": 1}
    response = await host.api.request("POST", "/v1/tasks", {"Accept": "text/event-stream"}, json=body)
    call = await case.call()

    response.close()

    await call.wait_closed(30)
    assert "Traceback" not in host.output


async def test_a_slow_viewer_of_the_mounted_gateway_gets_everything(stack, host):
    case = stack.upstream.case()
    task = await host.api.submit(case)
    call, slow = await case.call(), await host.api.open(task)
    call.text(*(f"{n:>50000}" for n in range(240)))  # More than the sockets hold.
    call.finish()
    await stack.api.events(task)

    assert text_of(await slow.rest()) == call.sent_text


async def test_a_client_outlasts_a_restart_of_the_host(stack, host):
    case = stack.upstream.case()
    async with AsyncClient(host.api.url) as client:
        reader = Reader(client.stream(await client.submit(case.request)))
        call = await case.call()
        call.text("before ")
        await reader.until_text("before ")

        host.signal(signal.SIGTERM)
        await host.exited()
        call.text("after")
        call.finish()
        host.start()

        assert ((await reader.rest())[-1].status, reader.text) == ("completed", "before after")
