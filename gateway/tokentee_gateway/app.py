"""The ASGI app."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee_core.config.loading import load_settings
from tokentee_core.config.settings import Settings
from tokentee_gateway import metrics
from tokentee_gateway.api import activity, channels, health, openapi, probe, publishing, search, tasks, tokens, users
from tokentee_gateway.auth.authenticator import Authenticator
from tokentee_gateway.auth.origins import OriginGuard, OriginPolicy
from tokentee_gateway.compat.ai_sdk import routes as ai_sdk
from tokentee_gateway.compat.proxy import routes as proxy
from tokentee_gateway.console import markdown
from tokentee_gateway.console import routes as console
from tokentee_gateway.fanout.hub import Hub
from tokentee_gateway.http.responses import error_response, refusal
from tokentee_gateway.routing.context import Context, Services
from tokentee_gateway.routing.operation import Operation
from tokentee_gateway.routing.upstream_registry import UpstreamRegistry

_MODULES = (tasks, publishing, channels, tokens, proxy, ai_sdk, search, users, activity, markdown, probe, health)
OPERATIONS = openapi.with_document([each for module in _MODULES for each in module.operations])


class _Resource:
    """The operations of one path."""

    def __init__(self, services: Services, operations: dict[str, Operation]) -> None:
        self._services = services
        self._operations = operations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operation = self._operations["GET" if scope["method"] == "HEAD" else scope["method"]]
        context = Context(Request(scope, receive), self._services)
        try:
            if operation.needs_credential:
                await _call_api(operation, context, send)
            else:
                await (await operation.handler(context))(scope, receive, send)
        except ApiError as error:
            if operation.needs_credential:
                metrics.REFUSALS.labels(error.code).inc()
            await refusal(context.request, error)(scope, receive, send)


async def _call_api(operation: Operation, context: Context, send: Send) -> None:
    capacity = context.hub.capacity
    capacity.require_room_for_call()
    context.authenticate()
    capacity.calls += 1
    try:
        with context.request_memory:
            response = await operation.handler(context)
        await context.send(response, send)
    finally:
        capacity.calls -= 1
        context.reply_memory.give_back()


class Gateway(Starlette):
    """To mount it in another app, enter it in that app's lifespan: `async with gateway: yield`."""

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or load_settings()
        self.hub = Hub(settings)
        services = Services(self.hub, Authenticator(settings, self.hub.store), UpstreamRegistry(self.hub.store))
        by_path: defaultdict[str, dict[str, Operation]] = defaultdict(dict)
        for operation in OPERATIONS:
            by_path[operation.path][operation.method] = operation
        routes = [Route(path, _Resource(services, each), methods=list(each)) for path, each in by_path.items()]
        super().__init__(
            routes=[*routes, *console.ROUTES],
            middleware=[Middleware(OriginGuard, policy=OriginPolicy(settings))],
            exception_handlers={HTTPException: _no_route, Exception: _bug},
            lifespan=_lifespan,
        )
        self.router.redirect_slashes = False

    async def __aenter__(self) -> Gateway:
        await self.hub.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.hub.__aexit__()


@asynccontextmanager
async def _lifespan(gateway: Gateway) -> AsyncIterator[None]:
    async with gateway:
        yield


async def _bug(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, so the server logs it."""
    return error_response(ApiError(500, "internal_error", "The gateway failed. Its log has the cause."))


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if unsupported := proxy.refusal_of_unknown(
        request.method, request.url.path.removeprefix(request.scope["root_path"])
    ):
        return error_response(unsupported)
    code = "method_not_allowed" if error.status_code == 405 else "not_found"
    response = error_response(ApiError(error.status_code, code, f"{error.detail}. /openapi.json lists the routes."))
    response.headers.update(error.headers or {})
    return response
