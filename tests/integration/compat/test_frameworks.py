"""Agent frameworks and a compliance suite, unmodified, with nothing changed but the base URL and the key."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.integration.compat import model
from tests.integration.compat.conftest import KEY
from tests.support.api import text_of
from tests.support.model import NO_TRACING
from tests.support.processes import Process


@pytest.mark.parametrize("framework", ["langchain", "pydantic", "agents"])
async def test_a_tool_loop_finishes_while_another_viewer_watches_and_can_stop_it(proxy, framework):
    async def script(call):
        model.answer(call)

    finishing, stopped = proxy.upstream.case(script), proxy.upstream.case()
    _, minted = await proxy.api.call("POST", "/v1/tokens", {"channel": framework, "scopes": ["read", "submit"]})
    viewer = await proxy.brisk.api.open(f"/v1/channels/{framework}/events")
    env = {"OPENAI_BASE_URL": proxy.api.url + "/v1", "OPENAI_API_KEY": minted["token"], **NO_TRACING}
    command = [sys.executable, Path(__file__).with_name("tool_loops.py"), framework, finishing.marker, stopped.marker]
    app = proxy.own(Process(command, proxy.folder, env))

    await viewer.until("tool_call", 90)
    await viewer.until("done")
    assert (await viewer.until("done"))["status"] == "completed"
    assert text_of(viewer.events) == model.ANSWER
    call = await stopped.call()
    await proxy.brisk.api.cancel(await viewer.until("queued"))

    await call.wait_closed()
    await app.exited()
    assert f"answered: {model.ANSWER}" in app.output
    assert ("cancelled" in app.output.partition("raised:")[2], len(finishing.calls), len(stopped.calls)) == (True, 2, 1)
    viewer.close()


@pytest.mark.parametrize(
    ("protocol", "kind"),
    [
        ("openai-chat", "openai"),
        ("open-responses", "responses"),
        ("anthropic", "anthropic"),
        ("google-genai", "gemini"),
    ],
)
async def test_llm_comply_passes_whatever_it_passes_directly(proxy, monkeypatch, protocol, kind):
    monkeypatch.setattr(proxy.upstream, "on_other", model.answer)

    async def verdicts(url):
        arguments = ["--format", protocol, "--base-url", url, "--api-key", KEY, "--model", "m", "--json"]
        run = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("llm-comply"), *arguments, stdout=asyncio.subprocess.PIPE
        )
        return {result["id"]: result["status"] for result in json.loads((await run.communicate())[0])["results"]}

    direct, passed = await asyncio.gather(verdicts(proxy.upstream.origin), verdicts(f"{proxy.api.url}/v1/proxy/{kind}"))
    passing = {name for name, verdict in direct.items() if verdict == "passed"}
    assert passing
    assert {name: passed[name] for name in passing} == dict.fromkeys(passing, "passed")
