"""A scripted stand-in for a model: a real HTTP server in OpenAI's Chat Completions format."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from tokentee_core.entries import to_json

TOKENS_PER_SECOND = 13
"""The answer then lasts ten seconds, which is time enough to try a reload."""
SCRIPT = (
    "This is tokentee's demo upstream. It is scripted, not a model, so it says the same whatever you ask.\n\n"
    "A worker reads this answer **once**, and stores each piece in Redis before anyone sees it. While it streams:\n\n"
    "| Try this | And see that |\n|---|---|\n"
    "| Reload the page | The text carries on where it was |\n"
    "| Open a second tab | Both show the same words |\n"
    "| Press Stop | The call to this server is closed |\n\n"
    "Any text arrives as it was sent: 你好, مرحبا, 🎉. For real answers, start tokentee like this:\n\n"
    "```sh\nexport TOKENTEE_UPSTREAM_URL=https://api.openai.com/v1\nexport TOKENTEE_UPSTREAM_KEY=sk-...\nmake run\n```"
)
THOUGHT = "The question asks me to think. I am a script, so this reasoning is fixed too."
SOURCES = {
    "Server-sent events": "https://html.spec.whatwg.org/multipage/server-sent-events.html",
    "Redis streams": "https://redis.io/docs/latest/develop/data-types/streams/",
}


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*", text)


def _deltas(question: str) -> Iterator[dict[str, Any]]:
    """Words in the question add reasoning, sources or a tool call to the script."""
    if re.search(r"\b(think|reason)", question):
        yield from ({"reasoning_content": word} for word in _words(THOUGHT))
    yield from ({"content": word} for word in _words(SCRIPT))
    if re.search(r"\b(cite|source)", question):
        for title, url in SOURCES.items():
            yield {"annotations": [{"type": "url_citation", "url_citation": {"title": title, "url": url}}]}
    if re.search(r"\btool", question):
        call = {"index": 0, "id": "call_demo", "type": "function", "function": {"name": "get_weather", "arguments": ""}}
        yield {"tool_calls": [call]}
        for piece in _words('{"city": "Lisbon", "unit": "celsius"}'):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}


def _chunks(question: str) -> Iterator[dict[str, Any]]:
    deltas = list(_deltas(question))
    finish = "tool_calls" if "tool_calls" in deltas[-1] else "stop"
    base = {"id": "chatcmpl-demo", "object": "chat.completion.chunk", "created": int(time.time()), "model": "demo"}
    for delta in [{"role": "assistant"}, *deltas, {}]:
        yield base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
    yield base | {
        "choices": [],
        "usage": {"prompt_tokens": 0, "completion_tokens": len(deltas), "total_tokens": len(deltas)},
    }


async def _question(request: web.Request) -> str:
    """Empty for a request with no messages, since the demo answers anything."""
    with suppress(ValueError, LookupError, TypeError):
        return str((await request.json())["messages"][-1]["content"]).lower()
    return ""


async def _answer(request: web.Request) -> web.StreamResponse:
    question = await _question(request)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for chunk in _chunks(question):
            await response.write(b"data: %b\n\n" % to_json(chunk))
            await asyncio.sleep(1 / TOKENS_PER_SECOND)
        await response.write_eof(b"data: [DONE]\n\n")
    return response


@asynccontextmanager
async def demo_upstream(host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yields its base URL."""
    app = web.Application(client_max_size=0)  # No limit: the gateway has applied its own.
    app.router.add_post("/v1/chat/completions", _answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield f"http://{host}:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


async def run_demo(host: str, port: int, stop: asyncio.Event) -> None:
    async with demo_upstream(host, port) as url:
        print(f"A scripted demo upstream is at {url}", flush=True)
        await stop.wait()
