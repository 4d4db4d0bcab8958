"""A peer: the plain way to do this job in Python, with a Redis stream for each answer and sse-starlette.

It gets the same fast parts as tokentee (uvloop, httptools, hiredis, aiohttp), and reads Redis in batches.
"""

import asyncio
import json
import sys

import redis.asyncio as redis
import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.agent import tokens


def application(redis_url, upstream_url):
    store = redis.from_url(redis_url, decode_responses=True, max_connections=100_000, socket_timeout=None, protocol=2)
    running = set()

    async def produce(name, request):
        async for text in tokens(upstream_url, request):
            await store.xadd(name, {"event": json.dumps({"type": "delta", "text": text})})
        await store.xadd(name, {"event": '{"type": "done"}', "last": 1})

    async def consume(name, after):
        while True:
            for _, entries in await store.xread({name: after}, count=1000, block=15_000):
                for after, fields in entries:
                    yield {"id": after, "data": fields["event"]}
                    if "last" in fields:
                        return

    async def submit(request):
        running.add(task := asyncio.create_task(produce(request.path_params["name"], await request.json())))
        task.add_done_callback(running.discard)
        return Response(request.url.path, 202)

    async def events(request):
        return EventSourceResponse(consume(request.path_params["name"], request.headers.get("last-event-id", "0")))

    return Starlette(routes=[Route("/{name}", submit, methods=["POST"]), Route("/{name}", events)])


if __name__ == "__main__":
    port, *urls = sys.argv[1:]
    uvicorn.run(application(*urls), port=int(port), backlog=4096, access_log=False, timeout_keep_alive=75)
