"""`useChat` of the current and the previous major version, unmodified, in Chromium."""

import json
import signal
import uuid
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.integration.compat.pages import Chat, bundle
from tests.support.browser import chromium
from tests.support.processes import until
from tests.support.stack import Stack
from tests.support.upstream import openai_chunk

VERSIONS = [6, 7]
every_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    dify = '[upstreams.dify]\nkind = "dify"\nurl = "ORIGIN/v1"\nkey = "app-key"'
    async with Stack(tmp_path_factory.mktemp("stack"), toml=dify, heartbeat=0.5) as shared:
        yield shared


@pytest.fixture(scope="module")
async def site(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for version in VERSIONS:
        aliases = [f"--alias:ai=ai-{version}", f"--alias:@ai-sdk/react=ai-react-{version}"]
        bundle(packages, folder, version, "page.js", *aliases)
    app = web.Application()
    app.router.add_static("/", folder)
    async with Server(app) as server, chromium() as browser:
        yield await browser.new_context(base_url=str(server.make_url("/")))


@pytest.fixture
async def open_chat(site):
    idle = list(site.pages)  # A new tab is a new process, which takes a while.

    async def open_page(version, gateway, **options):
        chat = Chat(idle.pop() if idle else await site.new_page(), f"chat {uuid.uuid4()} é")
        options = {"gateway": gateway.api.url, "id": chat.id, **options}
        async with chat.page.expect_response(lambda response: response.url.endswith("/stream")):
            await chat.page.goto(f"{version}.html?options={quote(json.dumps(options))}")
        await chat.shows("ready")
        return chat

    return open_page


@every_version
async def test_a_reload_in_mid_answer_ends_with_the_exact_text_once(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    await chat.send(case)
    call = await case.call()
    call.write(openai_chunk({"reasoning_content": "hm"}))
    for piece in ('One "1"\n', "二 🦜\u2028"):
        call.text(piece)
        await chat.shows("streaming", call.sent_text)
        await chat.page.reload()
    call.text("three")
    await chat.shows("streaming", call.sent_text)
    call.finish("length")

    await chat.shows("ready", call.sent_text)
    _, answer = await chat.get("chat.messages")
    parts = [(part["type"], part.get("text"), part.get("state")) for part in answer["parts"]]
    assert parts == [("step-start", None, None), ("reasoning", "hm", "done"), ("text", call.sent_text, "done")]
    assert answer["metadata"].pop("usage")["estimated"]
    assert (answer["metadata"], await chat.get("finishes")) == (
        {"taskId": answer["id"], "status": "completed"},
        ["length"],
    )
    assert len(case.calls) == 1


@every_version
@pytest.mark.parametrize("durable", [False, True])
async def test_an_answer_that_ended_while_the_page_was_away_arrives_once(stack, open_chat, version, durable):
    chat, case = await open_chat(version, stack, durable=durable), stack.upstream.case()
    await chat.send(case)
    call = await case.call()
    call.text("half")
    await chat.shows("streaming", "half")
    url, task = chat.page.url, await chat.get("chat.messages[1].metadata")
    await chat.page.goto("about:blank")
    call.text(" and the rest")
    call.finish()
    await stack.api.finished(task)

    await chat.page.goto(url)

    await chat.shows("ready", "half and the rest")
    await chat.send(case)
    (await case.call(1)).text("next")
    case.calls[1].finish()
    await chat.shows("ready", "half and the rest", "next")
    await chat.page.reload()
    await chat.shows("ready", "half and the rest", "next")


@every_version
async def test_with_the_transport_a_lost_network_and_gateway_go_unnoticed_and_stop_cancels(stack, open_chat, version):
    gateway = await stack.add_gateway()
    chat, case = await open_chat(version, gateway, durable=True), stack.upstream.case()
    await chat.send(case)
    (call := await case.call()).text("one ")
    await chat.shows("streaming", "one ")
    for how, piece in ((signal.SIGKILL, "two "), (signal.SIGINT, "three")):
        gateway.signal(how)
        await gateway.exited()
        call.text(piece)
        gateway.start()
        await chat.shows("streaming", call.sent_text)

    await chat.get("chat.stop()")

    await call.wait_closed(5)
    await chat.shows("ready", "one two three")
    assert (await chat.get("chat.error ?? null"), len(case.calls)) == (None, 1)


@every_version
async def test_a_pdf_is_sent_and_a_file_that_is_refused_does_not_end_the_chat(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    pdf = "data:application/pdf;base64,AAAA"
    await chat.send(case, files=[{"type": "file", "mediaType": "application/pdf", "filename": "a.pdf", "url": pdf}])
    call = await case.call()
    assert call.json["messages"][0]["content"][0] == {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}}
    call.reply(400, {"error": {"message": "No files."}})
    await until(lambda: chat.get("chat.status === 'error'"))

    await chat.send(case)

    assert (pdf.encode() in (await case.call(1)).body, b"a.pdf" in case.calls[1].body) == (False, True)


@every_version
async def test_a_thinking_model_gets_its_reasoning_and_signatures_back(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    await chat.send(case)
    asked = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    asked["extra_content"] = {"google": {"thought_signature": "sealed"}}
    thought = {
        "reasoning_content": "hm",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "x", "index": 0}],
    }
    (await case.call()).write(openai_chunk(thought) + openai_chunk({"tool_calls": [{"index": 0, **asked}]}))
    case.calls[0].finish("tool_calls")

    said = (await case.call(1)).json["messages"][1]

    assert said == {"role": "assistant", "content": None, "tool_calls": [asked], **thought}


async def test_stop_closes_the_upstream_after_the_grace_period_and_the_stop_route_at_once(stack, open_chat):
    calls = {}
    for version in VERSIONS:
        for grace in ("2", "0"):
            chat = await open_chat(version, stack, headers={"X-Cancel-If-Unwatched-For": grace})
            await chat.send(case := stack.upstream.case())
            (await case.call()).text("half")
            await chat.shows("streaming", "half")
            await chat.get("chat.stop()")
            await chat.shows("ready", "half")
            calls[version, grace] = chat, case.calls[0]
    for version in VERSIONS:
        await calls[version, "2"][1].wait_closed(30)
    for version in VERSIONS:
        chat, call = calls[version, "0"]
        assert not call.closed.is_set()
        await chat.page.reload()
        await chat.shows("streaming", "half")
        await chat.get(f"fetch('{stack.api.url}/v1/ai-sdk/chat/{quote(chat.id)}/stop', {{method: 'POST'}})")
        await call.wait_closed()
        await chat.shows("ready", "half")
        assert await chat.get("[chat.messages[1].metadata.status, finishes]") == ["cancelled", [None]]


@every_version
async def test_a_tool_loop_survives_a_reload_and_regenerate_starts_afresh(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    picture = "data:image/png;base64,AAAA"
    await chat.send(case, files=[{"type": "file", "mediaType": "image/png", "url": picture}])
    first = await case.call()
    first.text("Looking. ")
    asked = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    first.write(openai_chunk({"tool_calls": [{"index": 0, **asked}]}))
    first.finish("tool_calls")
    second = await case.call(1)
    question = [{"type": "image_url", "image_url": {"url": picture}}, {"type": "text", "text": case.marker}]
    assert second.json["messages"] == [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "Looking. ", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"degrees":21}'},
    ]
    second.text("It is ")
    await chat.shows("streaming", "Looking. It is ")
    before = json.loads(await chat.get("JSON.stringify(chat.messages)"))
    assert await chat.get("toolRuns") == [{"city": "Oslo"}]

    await chat.page.reload()

    await chat.shows("streaming", "Looking. It is ")
    before[1]["metadata"].pop("usage")  # That of the first step, which the second will replace.
    assert json.loads(await chat.get("JSON.stringify(chat.messages)")) == before
    second.text("21.")
    second.finish()
    await chat.shows("ready", "Looking. It is 21.")
    assert await chat.get("toolRuns") == []

    await chat.get("void chat.regenerate()")
    third = await case.call(2)
    third.text("Mild.")
    third.finish()
    await chat.shows("ready", "Mild.")
    assert (third.json["model"], third.json["messages"]) == ("m", first.json["messages"])
    tasks = (await stack.api.call("GET", f"/v1/channels/{quote(chat.id)}"))[1]["tasks"]
    old, new = tasks[0]["taskId"], tasks[2]["taskId"]
    assert [(task["msgId"], task["step"]) for task in tasks] == [(old, 0), (old, 1), (new, 0)]


@every_version
async def test_sources_arrive_and_a_failure_runs_no_tool(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    await chat.send(case)
    call, cited = await case.call(), {"type": "url_citation", "url_citation": {"url": "https://example.com/"}}
    call.write(openai_chunk({"content": "half", "annotations": [cited]}))
    call.write(openai_chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}]}))
    call.end()

    await chat.shows("error", "half")
    assert "before the answer was complete" in await chat.get("chat.error.message")
    assert await chat.get("chat.messages[1].parts.flatMap(part => part.url ?? [])") == ["https://example.com/"]
    assert await chat.get("toolRuns") == []

    await chat.send(case)
    assert (await case.call(1)).json["messages"][1] == {"role": "assistant", "content": "half"}


@every_version
async def test_a_dify_answer_submitted_elsewhere_feeds_the_page(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    await stack.api.submit({"query": case.marker, "user": "u"}, upstream="dify", channel=chat.id, msgId="mine")
    call = await case.call()

    def say(event, **fields):
        call.write(f"data: {json.dumps({'event': event, 'task_id': 't', **fields})}\n\n".encode())

    say("message", answer="Drawing. ")
    say("agent_thought", id="t", tool="draw", tool_input='{"draw": {"what": "a"}}')
    await chat.get("void chat.resumeStream()")
    await chat.shows("streaming", "Drawing. ")
    say("message_file", id="f", type="image", url="https://example.com/a.png", belongs_to="assistant")
    say("agent_thought", id="t", tool="draw", tool_input='{"draw": {"what": "a"}}', observation='{"draw": "drawn"}')
    say("message", answer="Drawn.")
    say("message_end", metadata={"retriever_resources": [{"document_name": "Manual", "content": "..."}]})
    call.end()

    await chat.shows("ready", "Drawing. Drawn.")
    (answer,) = await chat.get("chat.messages")
    _, _, tool, file, _, source = answer["parts"]
    shown = {"type": "tool-draw", "state": "output-available", "input": {"what": "a"}, "output": "drawn"}
    assert (shown.items() <= tool.items(), await chat.get("toolRuns"), len(case.calls)) == (True, [], 1)
    assert (answer["id"], file["mediaType"], file["url"]) == ("mine", "image/png", "https://example.com/a.png")
    assert (source["type"], source["title"]) == ("source-document", "Manual")


@every_version
async def test_arguments_that_are_not_json_go_back_to_the_model_as_an_error(stack, open_chat, version):
    chat, case = await open_chat(version, stack), stack.upstream.case()
    await chat.send(case)
    call = await case.call()
    call.write(openai_chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a'}}]}))
    call.finish("length")

    result = (await case.call(1)).json["messages"][-1]

    assert result == {"role": "tool", "tool_call_id": "c", "content": "The model's arguments are not valid JSON."}
    assert await chat.get("toolRuns") == []


async def half_answered(open_chat, stack, gateway, own_chat=()):
    chats = [await open_chat(version, gateway, ownChat=version in own_chat) for version in VERSIONS]
    case = stack.upstream.case()
    for number, chat in enumerate(chats):
        await chat.send(case)
        (await case.call(number)).text("half")
        await chat.shows("streaming", "half")
    return chats, case


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_a_gateway_that_goes_is_an_error_and_the_answer_resumes(stack, open_chat, how):
    gateway = await stack.add_gateway(stock_cancel_if_unwatched_for=0)
    # After a network error, version 6's hook adds the replay to what it had, unless it is given a Chat.
    chats, case = await half_answered(open_chat, stack, gateway, own_chat=[6] if how == signal.SIGKILL else [])

    gateway.signal(how)

    for chat in chats:
        await chat.shows("error", "half")
    await gateway.exited()
    gateway.start()
    await until(gateway.api.ready, 60)
    for chat, call in zip(chats, case.calls, strict=True):
        await chat.get("void chat.resumeStream()")
        await chat.shows("streaming", "half")
        call.text(" and the rest")
        call.finish()
        await chat.shows("ready", "half and the rest")


async def test_a_killed_worker_replaces_the_answer_or_is_an_error(start, open_chat):
    stack = await start(lease=2, stock_cancel_if_unwatched_for=0)
    (previous, current), case = await half_answered(open_chat, stack, stack)

    stack.workers[0].kill()
    await stack.add_worker()

    await case.call(3)
    for call in case.calls[2:]:
        call.text("new")
    await current.shows("streaming", "new")
    await previous.shows("error", "half")
    assert "resumeStream()" in await previous.get("chat.error.message")
    await previous.get("void chat.resumeStream()")
    await previous.shows("streaming", "new")
    for call in case.calls[2:]:
        call.finish()
    for chat in (previous, current):
        await chat.shows("ready", "new")
