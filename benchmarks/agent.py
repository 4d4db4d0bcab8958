"""The code that both the publisher and the hand-written relay run: it calls the model, and yields its text."""

import json
from functools import cache

import aiohttp


@cache
def _session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def tokens(upstream_url, request):
    async with _session().post(upstream_url + "/chat/completions", json=request) as response:
        async for line in response.content:
            if line.startswith(b"data: {") and (text := json.loads(line[6:])["choices"][0]["delta"].get("content")):
                yield text
