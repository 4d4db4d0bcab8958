"""A scripted stand-in for a model: a real HTTP server in OpenAI's Chat Completions format."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from tokentee.entries import to_json

TOKENS_PER_SECOND = 30
SCRIPT = (
    "This is tokentee's demo upstream. It is scripted, not a model, so it says the same whatever you ask.\n\n"
    "A worker reads this answer once and stores each piece in Redis before anyone sees it. Reload the page, open a "
    "second tab or cut the connection, and the text carries on where it was. Press Stop, and the call to this server "
    "is closed. Any text arrives as it was sent: 你好, مرحبا, 🎉.\n\n"
    "For real answers, set TOKENTEE_UPSTREAM_URL and TOKENTEE_UPSTREAM_KEY."
)


def _chunks() -> Iterator[dict[str, Any]]:
    words = re.findall(r"\S+\s*", SCRIPT)
    base = {"id": "chatcmpl-demo", "object": "chat.completion.chunk", "created": int(time.time()), "model": "demo"}
    for delta in [{"role": "assistant"}, *({"content": word} for word in words), {}]:
        yield base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]}
    yield base | {
        "choices": [],
        "usage": {"prompt_tokens": 0, "completion_tokens": len(words), "total_tokens": len(words)},
    }


async def _answer(request: web.Request) -> web.StreamResponse:
    await request.release()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for chunk in _chunks():
            await response.write(b"data: %b\n\n" % to_json(chunk))
            await asyncio.sleep(1 / TOKENS_PER_SECOND)
        await response.write_eof(b"data: [DONE]\n\n")
    return response


@asynccontextmanager
async def demo_upstream(host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yields its base URL."""
    app = web.Application()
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
