"""A worker's optional port: /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import generate_latest

from tokentee.errors import ApiError
from tokentee_core.addresses import is_loopback
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_core.monitoring import METRICS_TYPE, require_metrics_key


def _refusal(error: ApiError) -> web.Response:
    body = {"error": {"code": error.code, "message": error.message}}
    return web.json_response(body, status=error.status, headers={"retry-after": "1"} if error.status == 503 else None)


@asynccontextmanager
async def serving_health(settings: Settings, why_not_ready: Callable[[], ApiError | None]) -> AsyncIterator[None]:
    async def alive(request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(request: web.Request) -> web.Response:
        error = why_not_ready()
        return _refusal(error) if error else web.json_response({"status": "ready"})

    async def metrics(request: web.Request) -> web.Response:
        beyond_loopback = not all(is_loopback(address[0]) for address in runner.addresses)
        try:
            require_metrics_key(settings, request.headers.get("authorization", ""), beyond_loopback=beyond_loopback)
        except ApiError as error:
            return _refusal(error)
        return web.Response(body=generate_latest(), headers={"content-type": METRICS_TYPE})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            where = f"{settings.host}:{settings.port}"
            raise SettingsError(f"Cannot listen on {where}: {error.strerror}. Choose another --port.") from None
        yield
    finally:
        await runner.cleanup()
