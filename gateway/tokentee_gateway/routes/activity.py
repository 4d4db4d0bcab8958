"""/v1/activity and the list of tasks: what the console and `tokentee status` show."""

from typing import Any

import msgspec
from starlette.types import ASGIApp

from tokentee.message import Task
from tokentee.store.overview import overview
from tokentee.store.reading import read_tasks
from tokentee_gateway.http import Call, Endpoint, json_response

LONGEST_TEXT = 200
_LEFT_OUT = {"eventsUrl", "reasoning", "toolCalls", "sources", "data", "providerData", "metadata"}


async def activity(call: Call) -> ASGIApp:
    call.access.require_key()
    seen, offers = await overview(call.store, call.access.tenant), await call.hub.offers.all()
    workers = [
        {"id": worker.id, "concurrency": worker.concurrency, "upstreams": sorted(worker.offers)}
        for worker in sorted(seen.workers, key=lambda worker: worker.id)
    ]
    upstreams = [
        {
            "name": name,
            "kind": offers[name].kind if name in offers else None,
            "model": offers[name].model if name in offers else None,
            "queued": queue.depth,
            "oldestSeconds": round(queue.oldest_seconds, 3),
        }
        for name, queue in sorted(seen.queues.items())
        # `default` may be submitted to before any worker announces it.
        if name in offers or queue.depth
    ]
    queued = sum(queue.depth for queue in seen.queues.values())
    counts = {"queued": queued, "running": seen.unfinished - queued}
    return json_response({"tenant": call.access.tenant, "workers": workers, "upstreams": upstreams, **counts})


async def recent_tasks(call: Call) -> ASGIApp:
    call.access.require_key()
    seen = await overview(call.store, call.access.tenant)
    found = await read_tasks(call.store, call.access.tenant, seen.latest_task_ids)
    found.sort(key=lambda task: task.created_at, reverse=True)
    return json_response({"tasks": list(map(_summary, found))})


def _summary(task: Task) -> dict[str, Any]:
    fields = {name: value for name, value in msgspec.to_builtins(task).items() if name not in _LEFT_OUT}
    return fields | {"text": task.text if len(task.text) <= LONGEST_TEXT else task.text[: LONGEST_TEXT - 1] + "…"}


ENDPOINTS: list[Endpoint] = [("GET", "/v1/activity", activity), ("GET", "/v1/tasks", recent_tasks)]
