"""/healthz, /readyz and /metrics"""

from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.errors import ApiError
from tokentee_core.monitoring import METRICS_TYPE, require_metrics_key
from tokentee_gateway import metrics
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Json, Operations

operations = Operations()


@operations.add("GET", "/healthz", "isAlive", "The process is alive.", replies={200: Json})
async def alive(context: Context) -> ASGIApp:
    _require_alive(context)
    return json_response({"status": "alive"})


def _require_alive(context: Context) -> None:
    """A gateway of its own exits in this case. One that is mounted in another app can only say so."""
    if context.store.died.is_set():
        raise ApiError(503, "internal_error", "An essential loop has died. The log has the cause; restart it.", 1)


@operations.add("GET", "/readyz", "isReady", "The gateway can serve. 503 says why not.", replies={200: Json})
async def ready(context: Context) -> ASGIApp:
    _require_alive(context)
    if context.hub.stop.is_set():
        raise ApiError(503, "shutting_down", "This gateway is shutting down.", 1)
    if fault := context.store.fault:
        raise ApiError(503, "redis_unavailable", fault, 1)
    return json_response({"status": "ready"})


@operations.add(
    "GET",
    "/metrics",
    "getMetrics",
    "Prometheus metrics. The bearer is metrics_key.",
    replies={200: None},
    media_types=("text/plain",),
    security=("bearer",),
)
async def scrape(context: Context) -> ASGIApp:
    require_metrics_key(context.settings, context.request.headers.get("authorization", ""))
    return Response(await metrics.scrape(context.store), media_type=METRICS_TYPE)
