"""The kinds `ai-sdk` and `ag-ui`: real clients in Chromium, in front of real agents with a scripted model."""

import json
import signal
import sys
import uuid
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.integration.compat.conftest import HERE
from tests.integration.compat.pages import Chat, bundle
from tests.support.browser import chromium
from tests.support.model import NO_TRACING, speaker
from tests.support.processes import Process, free_port, need, until
from tests.support.proxy import Proxy
from tests.support.stack import Stack

RUN = {"type": "tool_run", "callId": "c1", "name": "tide", "arguments": '{"port":"Oslo"}', "result": "noon"}


@pytest.fixture(scope="module")
async def stack(packages, tmp_path_factory):
    ports = {kind: free_port() for kind in ("ai-sdk", "ag-ui")}
    toml = "".join(f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "http://127.0.0.1:{ports[kind]}/"\n' for kind in ports)
    async with Stack(tmp_path_factory.mktemp("stack"), gateways=2, toml=toml, heartbeat=0.5) as shared:
        env = {"OPENAI_BASE_URL": shared.upstream.url, "OPENAI_API_KEY": "unused", **NO_TRACING}
        commands = {
            "ai-sdk": [need("node"), HERE / "route.mjs", ports["ai-sdk"], shared.upstream.url],
            "ag-ui": [sys.executable, HERE / "ag_ui_agent.py", ports["ag-ui"]],
        }
        for agent in [shared.own(Process(commands[kind], shared.folder, env, ports[kind])) for kind in ports]:
            await agent.listening()
        yield shared


@pytest.fixture(scope="module")
async def site(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    bundle(packages, folder, "chat", "page.js", "--alias:ai=ai-7", "--alias:@ai-sdk/react=ai-react-7")
    bundle(packages, folder, "ag-ui", "ag_ui_page.js")
    app = web.Application()
    app.router.add_static("/", folder)
    async with Server(app) as server, chromium() as browser:
        yield await browser.new_context(base_url=str(server.make_url("/")))


@pytest.fixture
async def line(stack):
    """To the second gateway, which a test may kill."""
    async with Proxy(stack.gateways[1].port) as proxy:
        yield proxy


async def open_tab(site, name, **options):
    page = await site.new_page()
    async with page.expect_response(lambda response: response.url.endswith("/stream")):
        await page.goto(f"{name}.html?options={quote(json.dumps(options))}")
    return page


async def through_a_tool(case):
    """Returns the model's second call, which has said "One "."""
    model = speaker(await case.call())
    model.tool("c1", "tide", '{"port":"Oslo"}')
    model.finish()
    model = speaker(await case.call(1))
    model.text("One ")
    return model


async def cut_then_kill(stack, line, model, shows):
    line.cut()
    model.text("two ")
    await shows("One two ")
    gateway = stack.gateways[1]
    gateway.signal(signal.SIGKILL)
    await gateway.exited()
    model.text("three ")
    gateway.start()
    await shows("One two three ")


async def only_task(stack, channel):
    (task,) = (await stack.api.call("GET", f"/v1/channels/{quote(channel)}"))[1]["tasks"]
    return await stack.api.finished(task)


async def open_chat(site, port, chat_id, **options):
    api = f"http://127.0.0.1:{port}/v1/proxy/ai-sdk"
    return Chat(await open_tab(site, "chat", api=api, id=chat_id, **options), chat_id)


async def test_use_chat_survives_a_cut_a_killed_gateway_and_a_reload_and_a_second_tab_joins(stack, site, line):
    first, case = await open_chat(site, line.port, f"chat {uuid.uuid4()} é", durable=True), stack.upstream.case()
    await first.shows("ready")
    await first.send(case)
    model = await through_a_tool(case)
    await first.shows("streaming", "One ")
    second = await open_chat(site, stack.gateways[0].port, first.id)
    await second.shows("streaming", "One ")
    await cut_then_kill(stack, line, model, lambda text: first.shows("streaming", text))
    await first.page.reload()
    model.text("four")
    await first.shows("streaming", "One two three four")
    model.finish()

    answers = []
    for tab in (first, second):
        await tab.shows("ready", "One two three four")
        answers.append(await tab.get("chat.messages.at(-1)"))
    assert answers[0] == answers[1]
    assert [part.get("output") for part in answers[0]["parts"] if part["type"] == "tool-tide"] == ["noon"]
    task = await only_task(stack, first.id)
    assert (task["parts"], len(case.calls)) == ([RUN, {"type": "text", "text": "One two three four"}], 2)


async def test_use_chat_runs_its_own_tool_once_and_its_stop_reaches_the_model(stack, site):
    chat, case = await open_chat(site, stack.gateways[0].port, str(uuid.uuid4()), durable=True), stack.upstream.case()
    await chat.shows("ready")
    await chat.send(case)
    model = speaker(await case.call())
    model.tool("w1", "weather", "{}")
    model.finish()
    model = speaker(await case.call(1))
    model.text("Warm")
    await chat.shows("streaming", "Warm")

    await chat.get("chat.stop()")

    await model.call.wait_closed()
    asked, stopped = (await stack.api.call("GET", f"/v1/channels/{chat.id}"))[1]["tasks"]
    assert (asked["finishReason"], [call["name"] for call in asked["toolCalls"]]) == ("tool_calls", ["weather"])
    assert (stopped["status"], stopped["text"], await chat.get("toolRuns")) == ("cancelled", "Warm", [{}])


class Thread:
    @classmethod
    async def open(cls, site, port, thread_id):
        self = cls()
        self.page = await open_tab(site, "ag-ui", url=f"http://127.0.0.1:{port}/v1/proxy/ag-ui", threadId=thread_id)
        return self

    async def send(self, case):
        script = (
            "content => joined.then(() => { agent.addMessage({ id: 'q', role: 'user', content }); agent.runAgent(); })"
        )
        await self.page.evaluate(script, case.marker)

    async def shows(self, text, running=True):
        shown = """[agent.isRunning, errors,
            agent.messages.filter(({ role }) => role === 'assistant').map(({ content }) => content ?? '').join('')]"""

        async def matches():
            self._shown = await self.page.evaluate(shown)
            return self._shown == [running, [], text]

        try:
            await until(matches, 30)
        except AssertionError:
            pytest.fail(f"the page has {self._shown}")


async def test_http_agent_survives_a_cut_a_killed_gateway_and_a_reload_and_a_second_tab_joins(stack, site, line):
    thread_id, case = f"thread {uuid.uuid4()} é", stack.upstream.case()
    first = await Thread.open(site, line.port, thread_id)
    await first.send(case)
    model = await through_a_tool(case)
    await first.shows("One ")
    second = await Thread.open(site, stack.gateways[0].port, thread_id)
    await second.shows("One ")
    await cut_then_kill(stack, line, model, first.shows)
    await first.page.reload()
    model.text("four")
    await first.shows("One two three four")
    model.finish()

    answers = []
    for tab in (first, second):
        await tab.shows("One two three four", running=False)
        answers.append(await tab.page.evaluate("[agent.state, agent.messages.filter(({ role }) => role !== 'user')]"))
    assert answers[0] == answers[1]
    assert (answers[0][0], [message["role"] for message in answers[0][1]]) == (
        {"port": "Oslo"},
        ["assistant", "tool", "assistant"],
    )
    task = await only_task(stack, thread_id)
    assert (task["parts"][0], task["text"], len(case.calls)) == (RUN, "One two three four", 2)
    assert task["data"] == [{"name": "state_snapshot", "data": {"snapshot": {"port": "Oslo"}}}]


async def test_abort_run_in_a_second_tab_reaches_the_model_and_the_first_tab(stack, site):
    thread_id, case = str(uuid.uuid4()), stack.upstream.case()
    first = await Thread.open(site, stack.gateways[0].port, thread_id)
    await first.send(case)
    (model := speaker(await case.call())).text("One ")
    second = await Thread.open(site, stack.gateways[0].port, thread_id)
    await second.shows("One ")

    await second.page.evaluate("agent.abortRun()")

    await model.call.wait_closed()
    assert await until(lambda: first.page.evaluate("errors")) == ["cancelled"]


@pytest.mark.parametrize("kind", ["ai-sdk", "ag-ui"])
async def test_a_plain_chat_reaches_an_agent_from_the_terminal(stack, kind):
    case = stack.upstream.case()
    command = stack.run("ask", "--upstream", kind, case.marker, url=stack.api.url)
    (model := speaker(await case.call())).text("At noon.")
    model.finish()
    assert (await command.exited(), command.output.strip()) == (0, "At noon.")
