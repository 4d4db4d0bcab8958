"""Which web pages may call the gateway, and the guard that applies this and the checks for a gateway without keys."""

import re
from functools import lru_cache

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee_core.addresses import is_loopback
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_gateway.auth.hosts import ORIGIN, name_of
from tokentee_gateway.auth.keyless import KeylessPolicy
from tokentee_gateway.http.responses import error_response

_DEFAULT_PORT = re.compile(r"(?<=^http://)(.*):80$|(?<=^https://)(.*):443$")


def _listed_origin(text: str, settings: Settings) -> str:
    """Returns it as a browser would send it."""
    origin = _DEFAULT_PORT.sub(r"\1\2", text.lower().removesuffix("/"))
    if origin == "*" and not settings.api_keys:
        raise SettingsError("allowed_origins = * would let any web page submit tasks. List origins, or set API keys.")
    if origin != "*" and not ORIGIN.fullmatch(origin):
        raise SettingsError("Invalid entry in allowed_origins: write it like https://app.example.com, with no path.")
    return origin


class OriginPolicy:
    def __init__(self, settings: Settings) -> None:
        self.keyless = None if settings.api_keys else KeylessPolicy(settings)
        self._origins = {_listed_origin(text, settings) for text in settings.allowed_origins}
        self.allows = lru_cache(256)(self._allows)

    def _allows(self, origin: str, host: str) -> bool:
        if "*" in self._origins or origin in self._origins:
            return True
        match = ORIGIN.fullmatch(origin)
        return match is not None and (match["host"] == host.lower() or is_loopback(name_of(match["host"])))


class OriginGuard:
    """Decides whether a request's origin is allowed, which depends on its Host too, and leaves CORS to Starlette."""

    def __init__(self, app: ASGIApp, policy: OriginPolicy) -> None:
        self._app, self._app_with_cors = app, _with_cors(app)
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._choose_app(scope) if scope["type"] == "http" else self._app)(scope, receive, send)

    def _choose_app(self, scope: Scope) -> ASGIApp:
        policy, headers = self._policy, dict(scope["headers"])
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin")
        is_allowed = origin is not None and policy.allows(origin.decode("latin-1"), host)
        is_preflight = scope["method"] == "OPTIONS" and b"access-control-request-method" in headers
        if policy.keyless and (refusal := policy.keyless.refusal(scope, headers)):
            return error_response(refusal)
        if origin is not None and not is_allowed and (policy.keyless or is_preflight):
            return error_response(ApiError(403, "foreign_origin", "List this page's origin in allowed_origins."))
        return self._app_with_cors if is_allowed else self._app


def _with_cors(app: ASGIApp) -> ASGIApp:
    return CORSMiddleware(
        app,
        allow_origin_regex=".*",  # Only requests from an allowed origin come here.
        allow_methods=["GET", "HEAD", "POST", "DELETE"],
        allow_headers=["*"],  # SDKs add headers of their own.
        expose_headers=["X-Task-Id", "Retry-After", "X-Should-Retry", "X-Vercel-AI-UI-Message-Stream", "*"],
        max_age=7200,
    )
