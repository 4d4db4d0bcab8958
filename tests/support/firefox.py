"""Runs Firefox for Playwright: `python -m tests.support.firefox PROGRAM ARGUMENTS`.

Playwright sets a colour scheme in every profile, with a command that Firefox's long-term release does not have. So
this stands between the two, answers that command, and passes all others on.
"""

import asyncio
import json
import sys

import aiohttp
from aiohttp import web

from tests.support.processes import free_port

MISSING = "emulation.setMediaFeaturesOverride"
LISTENING = "WebDriver BiDi listening on "


async def relay(request, address):
    driver = web.WebSocketResponse(max_msg_size=0)
    await driver.prepare(request)

    async def pass_replies():
        async for reply in firefox:
            await driver.send_str(reply.data)
        await driver.close()

    async with aiohttp.ClientSession() as session, session.ws_connect(f"{address}/session", max_msg_size=0) as firefox:
        replies = asyncio.create_task(pass_replies())
        async for message in driver:
            if (command := json.loads(message.data))["method"] == MISSING:
                await driver.send_json({"type": "success", "id": command["id"], "result": {}})
            else:
                await firefox.send_str(message.data)
        replies.cancel()
    return driver


async def main():
    process, port = await asyncio.create_subprocess_exec(*sys.argv[1:], stderr=asyncio.subprocess.PIPE), free_port()
    async for line in process.stderr:
        if address := line.decode(errors="replace").partition(LISTENING)[2].strip():
            server = web.Server(lambda request, address=address: relay(request, address))
            await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
            print(f"{LISTENING}ws://127.0.0.1:{port}", file=sys.stderr, flush=True)
    await process.wait()


if __name__ == "__main__":
    asyncio.run(main())
