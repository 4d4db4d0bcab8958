import asyncio
import json

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.support.processes import ROOT, need
from tokentee_workers.providers import providers

STATIC = ROOT / "gateway/tokentee_gateway/static"
CASES = json.loads((ROOT / "tests/fold_cases.json").read_text("utf-8"))


async def output_of(*command):
    process = await asyncio.create_subprocess_exec(*command, cwd=STATIC, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return json.loads(output)


async def in_node(script):
    """What the script returns. Node must then exit by itself, so no timer or socket may be left."""
    program = f"""import {{ createClient }} from "tokentee-client";
    console.log(JSON.stringify(await (async () => {{ {script} }})()))"""
    return await output_of(need("node"), "--input-type=module", "-e", program)


async def test_the_shared_fold_cases_in_pieces_that_split_characters():
    async def events(request):
        last = {"taskId": "end", "msgId": "end", "step": 0, "status": "completed"}
        sent = [*CASES[int(request.match_info["case"])]["events"], last | {"type": "queued"}, last | {"type": "done"}]
        body = "".join(f"id: 1\ndata: {json.dumps(event, ensure_ascii=False)}\n\n: ping\n\n" for event in sent).encode()
        response = web.StreamResponse()
        await response.prepare(request)
        for start in range(0, len(body), 2):
            await response.write(body[start : start + 2])
        return response

    app = web.Application()
    app.router.add_get("/v1/channels/{case}/events", events)
    async with Server(app) as server:
        results = await in_node(f"""
        return Promise.all(Array.from({{ length: {len(CASES)} }}, async (_, n) => {{
          const client = createClient({{ url: "{server.make_url("/")}", channel: `${{n}}`, patience: 60 }});
          await client.wait("end");
          return client.getSnapshot().bubbles.slice(0, -1);
        }}))""")

    for case, bubbles in zip(CASES, results, strict=True):
        folded = {
            bubble["msgId"]: {name: bubble[name] for name in case["expect"][bubble["msgId"]]} for bubble in bubbles
        }
        assert folded == case["expect"], case["name"]


async def test_node_sends_and_follows_by_task_id(stack):
    request = json.dumps(stack.upstream.says("你好", "🌍").request)
    texts = await in_node(f"""
    const url = "{stack.api.url}", client = createClient({{ url, channel: "node" }});
    const {{ taskId, msgId, text }} = await client.wait(client.send({request}));
    const follow = async (transport) => (await createClient({{ url, taskId, transport }}).wait(msgId)).text;
    const missing = createClient({{ url, taskId: "0".repeat(32) }}).wait("m").catch((error) => error.code);
    return [text, await follow("stream"), await follow("poll"), await missing]""")
    assert texts == ["你好🌍"] * 3 + ["task_not_found"]


async def test_the_console_builds_each_kinds_request():
    kinds = ["ollama", "responses", "anthropic", "gemini", "dify"]
    templates = msgspec.json.encode([providers()[kind].chat for kind in kinds]).decode()
    bodies = await in_node(
        "const templates = "
        + templates
        + """;
    const { requestFor } = await import("../console/page/requests.js");
    const earlier = [
      { metadata: { prompt: "q", upstream: "u" }, text: "a", providerData: { conversationId: "c" } },
      { metadata: { prompt: "unanswered", upstream: "u" }, text: "" },
    ];
    return templates.map((chat) => requestFor({ name: "u", chat }, "m", earlier, "next"))"""
    )
    said = [("user", "q"), ("assistant", "a"), ("user", "next")]
    turns = [{"role": role, "content": text} for role, text in said]
    contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in said]
    assert bodies == [
        {"model": "m", "messages": turns},
        {"model": "m", "input": turns},
        {"model": "m", "max_tokens": 4096, "messages": turns},
        {"model": "m", "contents": contents},
        {"query": "next", "inputs": {}, "user": "tokentee-console", "conversation_id": "c"},
    ]


async def test_npm_packs_the_client_alone():
    (packed,) = await output_of(need("npm"), "pack", "--dry-run", "--json", "--offline", "--no-update-notifier")
    names = "ag-ui chat-stream connection fetch fold http outgoing publisher reply sender share sse stops store"
    modules = {f"client/{name}.js" for name in names.split()}
    assert {file["path"] for file in packed["files"]} == {"client.js", "client.d.ts", "package.json", *modules}
