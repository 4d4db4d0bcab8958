"""The code that both the publisher and the hand-written relay run: it calls the model, and yields its text."""

import json

import aiohttp


async def tokens(upstream_url, request):
    async with aiohttp.request("POST", upstream_url + "/chat/completions", json=request) as response:
        async for line in response.content:
            if line.startswith(b"data: {") and (text := json.loads(line[6:])["choices"][0]["delta"].get("content")):
                yield text
