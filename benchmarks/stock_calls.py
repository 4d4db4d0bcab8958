"""Jobs for the interfaces suite that come as an SDK's calls: to each kind of upstream, and through each transport."""

import asyncio
import json

import tokentee
from benchmarks.model import at_once
from benchmarks.viewer import WrongAnswer
from tests.support.processes import ROOT
from tests.support.samples import AGENT_SAMPLES, SAMPLES

PATHS = {
    "responses": "/responses",
    "anthropic": "/messages",
    "gemini": "/models/m:streamGenerateContent?alt=sse",
    "ollama": "/api/chat",
    "dify": "/chat-messages",
    "sse": "",
    "ai-sdk": "",
    "ag-ui": "",
}
TOML = "".join(f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "MODEL"\n' for kind in PATHS)

_NODE = """
const [client, url, key, body] = process.argv.slice(1), fetch = (await import(client)).createFetch();
const began = performance.now(), headers = { authorization: `Bearer ${key}` };
const text = await (await fetch(url, { method: "POST", headers, body })).text();
console.log(JSON.stringify([text.split('"content"').length - 1, (performance.now() - began) / 1000]));
"""


async def kinds(system, timed, size):
    """One answer of each kind passes through, as fast as the system takes it."""
    for kind, path in PATHS.items():
        sample = (SAMPLES | AGENT_SAMPLES)[kind]
        tokens = b"".join(sample.text(f"{number} ") for number in range(size))

        def script(answer, reply=tokens + sample.ending):
            answer.send_raw(reply)
            answer.send_raw(b"")

        request = {"user": system.model.answer(script).name, "stream": True, "response_mode": "streaming"}
        async with timed(f"pass-through, live, {kind}", f"{size:,} tokens"):
            response = await system.api.request("POST", f"/v1/proxy/{kind}{path}", json=request)
            reply = await response.read()
        task = await system.api.finished({"taskId": response.headers["x-task-id"]})
        if not reply.startswith(tokens) or task["status"] != "completed":
            raise WrongAnswer(f"{kind} ended as {task['status']}, with {len(reply)} of {len(tokens)} bytes")


async def transports(system, timed, size):
    """The same with Chat Completions, through each transport. The clients run in the load's share of the cores."""
    url, headers = f"{system.api.url}/v1/chat/completions", {"authorization": f"Bearer {system.key}"}

    async def in_python(request, _):
        async with tokentee.async_http_client() as client:
            return (await client.post(url, json=request, headers=headers)).text.count('"content"')

    async def in_blocking_python(request, _):
        with tokentee.http_client() as client:
            return (await asyncio.to_thread(client.post, url, json=request, headers=headers)).text.count('"content"')

    async def in_node(request, times):
        arguments = ROOT / "gateway/tokentee_gateway/static/client.js", url, system.key, json.dumps(request)
        node = await asyncio.create_subprocess_exec("node", "-e", _NODE, *arguments, stdout=asyncio.subprocess.PIPE)
        count, seconds = json.loads((await node.communicate())[0])
        times.append(seconds)
        return count

    for name, call in {"async Python": in_python, "blocking Python": in_blocking_python, "Node": in_node}.items():
        await call(system.model.answer(at_once(1)).request() | {"stream": True}, [])
        async with timed(f"transport, {name}", f"{size:,} tokens") as times:
            if (count := await call(system.model.answer(at_once(size)).request() | {"stream": True}, times)) != size:
                raise WrongAnswer(f"{name} got {count} of {size} tokens")
