"""The ASGI app."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tokentee.background import Background
from tokentee.errors import ApiError
from tokentee.monitoring import require_metrics_key
from tokentee.settings import Settings, load_settings
from tokentee_gateway import metrics, openapi
from tokentee_gateway.access import Gate, prefix_of
from tokentee_gateway.http import Call, Handler, error_response, json_response
from tokentee_gateway.live.hub import Hub
from tokentee_gateway.origins import OriginGuard, Origins
from tokentee_gateway.routes import activity, ai_sdk, channels, console, openai, probe, tasks, tokens
from tokentee_gateway.webhooks import expect_webhooks

ENDPOINTS = [
    endpoint for module in (tasks, channels, tokens, openai, ai_sdk, activity, probe) for endpoint in module.ENDPOINTS
]


class _Resource:
    """The handlers of one path. None is reached without passing the gate."""

    def __init__(self, hub: Hub, gate: Gate, handlers: dict[str, Handler]) -> None:
        self._hub = hub
        self._gate = gate
        self._handlers = handlers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers["GET" if scope["method"] == "HEAD" else scope["method"]]
        try:
            response = await handler(Call(Request(scope, receive), self._hub, self._gate))
            await response(scope, receive, send)
        except ApiError as error:
            metrics.REFUSALS.labels(error.code).inc()
            await error_response(error)(scope, receive, send)


class Gateway(Starlette):
    """To mount it in another app, enter it in that app's lifespan: `async with gateway: yield`."""

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or load_settings()
        self.hub = Hub(settings)
        self._background = Background()
        gate = Gate(settings, self.hub.store)
        paths: defaultdict[str, dict[str, Handler]] = defaultdict(dict)
        for method, path, handler in ENDPOINTS:
            paths[path][method] = handler
        super().__init__(
            routes=[
                *(
                    Route(path, _Resource(self.hub, gate, handlers), methods=list(handlers))
                    for path, handlers in paths.items()
                ),
                Route("/healthz", self._alive),
                Route("/readyz", self._ready),
                Route("/metrics", self._metrics),
                Route("/openapi.json", _openapi),
                *console.ROUTES,
            ],
            middleware=[Middleware(OriginGuard, Origins(settings))],
            exception_handlers={HTTPException: _no_route, Exception: _bug},
            lifespan=_lifespan,
        )
        self.router.redirect_slashes = False

    async def __aenter__(self) -> "Gateway":
        await self.hub.__aenter__()
        if self.hub.settings.webhooks:
            self._background.start(expect_webhooks(self.hub.store))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background.close()
        await self.hub.__aexit__()

    async def _alive(self, request: Request) -> Response:
        return json_response({"status": "alive"})

    async def _ready(self, request: Request) -> Response:
        if self.hub.closing:
            return error_response(ApiError(503, "shutting_down", "This gateway is shutting down.", 1))
        if fault := self.hub.store.fault:
            return error_response(ApiError(503, "redis_unavailable", fault, 1))
        return json_response({"status": "ready"})

    async def _metrics(self, request: Request) -> Response:
        try:
            require_metrics_key(self.hub.settings, request.headers.get("authorization", ""))
        except ApiError as error:
            return error_response(error)
        return Response(await metrics.scrape(self.hub.store), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@asynccontextmanager
async def _lifespan(gateway: Gateway) -> AsyncIterator[None]:
    async with gateway:
        yield


async def _openapi(request: Request) -> Response:
    return json_response(openapi.document() | {"servers": [{"url": prefix_of(request) or "/"}]})


async def _bug(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, so the server logs it."""
    return error_response(ApiError(500, "internal_error", "The gateway failed. Its log has the cause."))


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "method_not_allowed" if error.status_code == 405 else "not_found"
    response = error_response(ApiError(error.status_code, code, f"{error.detail}. /openapi.json lists the routes."))
    response.headers.update(error.headers or {})
    return response
