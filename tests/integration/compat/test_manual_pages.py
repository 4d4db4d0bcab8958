"""The manual's snippets for web pages run in Chromium. Each test supplies only what its snippet leaves to the app."""

import re

import pytest
from aiohttp import ClientPayloadError, web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import expect

from tests.integration.compat.conftest import KEY
from tests.integration.compat.pages import bundle
from tests.support.api import Api
from tests.support.browser import chromium
from tests.support.manual import CLIENT, blocks
from tests.support.processes import ROOT, Process, free_port, need
from tests.support.stack import Stack
from tokentee.tokens import mint_token

TOML = """
[upstreams.support]
url = "ORIGIN/v1"

[upstreams.next]
kind = "ai-sdk"
url = "ORIGIN"

[upstreams.pilot]
kind = "ag-ui"
url = "ORIGIN"
"""
REACT = """
import { createElement, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";
const show = (component, props) =>
  createRoot(document.body.appendChild(document.createElement("div"))).render(createElement(component, props));
"""


@pytest.fixture(scope="module")
async def keyed(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("keyed"), toml=TOML, key=KEY, api_keys=f"acme:{KEY}") as stack:
        yield stack


@pytest.fixture(scope="module")
async def keyless(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("keyless"), toml=TOML) as stack:
        yield stack


@pytest.fixture(scope="module")
async def run(packages, tmp_path_factory):
    """`await run(stack, name, language, around)` opens a page. `around` has "SNIPPET" where the manual's block goes."""

    async def token(request):
        scopes, channel = ["submit", "read", "cancel"], f"chat-{request.match_info['id']}"
        return web.Response(text=mint_token(KEY, "acme", channel=channel, scopes=scopes, upstreams=["support"]))

    async def open_page(stack, name, language, around):
        (snippet,) = blocks(language, ROOT / f"docs/{name}.md")
        code = re.sub(r'"\S+/client.js"', f'"{CLIENT}"', around.replace("SNIPPET", snippet))
        script = folder / f"{name}.source.jsx"
        script.write_text(re.sub(r"http://127.0.0.1:8000|https://gateway.example.com", stack.api.url, code))
        aliases = "--alias:ai=ai-7", "--alias:@ai-sdk/react=ai-react-7"
        bundle(packages, folder, name, script, "--jsx=automatic", "--format=esm", *aliases)
        page = await browser.new_page()
        await page.goto(str(server.make_url(f"/{name}.html")))
        return page

    folder, app = tmp_path_factory.mktemp("site"), web.Application()
    (folder / "node_modules").symlink_to(packages)
    app.router.add_get("/chats/{id}/token", token)
    app.router.add_static("/", folder)
    async with Server(app) as server, chromium() as browser:
        yield open_page


@pytest.fixture
def any_call_says_hello(keyed, keyless, monkeypatch):
    """Gives the calls, which stay open."""
    calls = []
    for stack in (keyed, keyless):
        monkeypatch.setattr(stack.upstream, "on_other", lambda call: (calls.append(call), call.text("Hello there")))
    return calls


async def test_a_page_reads_and_stops_what_its_backend_submits(run, keyed, any_call_says_hello):
    around = """
        const stopButton = document.body.appendChild(document.createElement("button"));
        const render = (bubbles) => (stopButton.textContent = bubbles.map(({ text }) => text).join());
        SNIPPET"""
    page = await run(keyed, "backend", "ts", around)
    await keyed.api.submit({"messages": []}, channel="chat-42", msgId="m1")
    await page.get_by_text("Hello there").click()
    await any_call_says_hello[0].wait_closed()


async def test_a_page_submits_with_its_token(run, keyed, any_call_says_hello):
    around = "const id = 7;\nSNIPPET\nchat.subscribe(({ bubbles }) => (document.body.textContent = bubbles[0].text));"
    page = await run(keyed, "browser-tokens", "ts", around)
    await expect(page.locator("body")).to_have_text("Hello there", timeout=30_000)


async def test_use_chat_sends_resumes_and_stops(run, keyless, any_call_says_hello):
    page = await run(keyless, "ai-sdk", "jsx", REACT + 'SNIPPET\nshow(Conversation, { id: "chat-1" });')
    await page.get_by_text("Send").click()
    await page.get_by_text("Hello there").wait_for()
    await page.reload()
    await page.get_by_text("Hello there").wait_for()
    await page.get_by_text("Stop").click()
    (call,) = any_call_says_hello
    await call.wait_closed()


async def test_react_renders_the_clients_bubbles(run, keyless, any_call_says_hello):
    around = """
        import { createClient } from "http://127.0.0.1:8000/client.js";
        const chat = createClient({ url: "http://127.0.0.1:8000", channel: "chat-2" });
        show(() => { SNIPPET return bubbles.map(({ text }) => text).join(); });
        chat.send({ messages: [] });"""
    page = await run(keyless, "browser-client", "jsx", REACT + around)
    await expect(page.locator("body")).to_have_text("Hello there", timeout=30_000)


async def test_both_clients_of_an_agents_route_ask_for_a_running_answer(run, keyless):
    around = """
        import { HttpAgent } from "@ag-ui/client";
        import { DefaultChatTransport } from "ai";
        const gateway = "http://127.0.0.1:8000", threadId = "chat-3";
        SNIPPET
        document.body.textContent = `${agent.messages.length} ${await transport.reconnectToStream({ chatId: "c" })}`;"""
    page = await run(keyless, "agents", "ts", around)
    await expect(page.locator("body")).to_have_text("0 null", timeout=30_000)


async def test_vite_passes_a_stream_on_and_ends_it_when_the_gateway_is_killed(start, packages):
    stack, port, (config,) = await start(), free_port(), blocks("js", ROOT / "docs/proxies.md")
    (stack.folder / "vite.config.mjs").write_text(config.replace("http://127.0.0.1:8000", stack.api.url))
    command = [need("node"), packages / "vite/bin/vite.js", "--host", "127.0.0.1", "--port", port, "--strictPort"]
    await stack.own(Process(command, stack.folder, port=port)).listening()
    api, case = Api(f"http://127.0.0.1:{port}", stack.session), stack.upstream.case()

    response = await api.request("GET", (await api.submit(case))["eventsUrl"])
    (await case.call()).text("Hello")
    await response.content.readuntil(b"Hello")
    stack.gateways[0].kill()

    with pytest.raises(ClientPayloadError):
        await response.read()
