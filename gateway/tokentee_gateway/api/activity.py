"""What the console and `tokentee status` show: workers, upstreams and queues."""

from starlette.types import ASGIApp

from tokentee_core.announcement import UNANNOUNCED, Announcement
from tokentee_core.store.overview import overview
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Json, Operations

operations = Operations()


@operations.add(
    "GET", "/v1/activity", "getActivity", "Workers, upstreams and the tenant's queues.", replies={200: Json}
)
async def activity(context: Context) -> ASGIApp:
    context.access.require_key()
    state, announced = await overview(context.store, context.access.tenant), await context.upstreams.all()
    workers = [
        {"id": one.id, "concurrency": one.concurrency, "upstreams": sorted(one.upstreams), "draining": one.is_draining}
        for one in sorted(state.workers, key=lambda worker: worker.id)
    ]
    upstreams = [
        _identity(name, announced.get(name, UNANNOUNCED))
        | {"queued": queue.depth, "oldestSeconds": round(queue.oldest_seconds, 3)}
        | {"running": queue.running, "failed": queue.failed}
        | {"workers": sum(name in one.upstreams and not one.is_draining for one in state.workers)}
        for name, queue in sorted(state.queues.items())
        # `default` may be submitted to before any worker announces it.
        if name in announced or queue.depth
    ]
    queued = sum(queue.depth for queue in state.queues.values())
    counts = {"queued": queued, "running": state.unfinished - queued}
    return json_response({"tenant": context.access.tenant, "workers": workers, "upstreams": upstreams, **counts})


@operations.add(
    "GET", "/v1/upstreams", "listUpstreams", "Upstreams, and how to write a chat for each.", replies={200: Json}
)
async def list_upstreams(context: Context) -> ASGIApp:
    context.access.require_key()
    announced = sorted((await context.upstreams.all()).items())
    return json_response({"upstreams": [_identity(name, each) | {"chat": each.chat} for name, each in announced]})


def _identity(name: str, upstream: Announcement) -> Json:
    return {"name": name, "kind": upstream.kind, "model": upstream.model, "concurrency": upstream.concurrency}
