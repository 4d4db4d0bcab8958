"""An app that runs its own agent, and publishes with `client.run`."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from benchmarks.agent import tokens
from tokentee import AsyncClient


def application(gateway_url, key, upstream_url):
    client = AsyncClient(gateway_url, key)

    async def submit(request):
        task = await client.run(tokens(upstream_url, await request.json()), msg_id=request.path_params["name"])
        return PlainTextResponse(f"/v1/tasks/{task.task_id}/events")

    return Starlette(routes=[Route("/{name}", submit, methods=["POST"])])


if __name__ == "__main__":
    port, *arguments = sys.argv[1:]
    uvicorn.run(application(*arguments), port=int(port), loop="uvloop", http="httptools", access_log=False)
