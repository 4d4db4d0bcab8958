"""Which web pages may call the gateway: CORS, and without API keys the checks that keep all other pages out."""

import ipaddress
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokentee.errors import ApiError, SettingsError
from tokentee.settings import Settings
from tokentee_gateway.http import error_response

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://(?P<host>{_HOST.pattern})")
_DEFAULT_PORT = re.compile(r"(?<=^http://)(.*):80$|(?<=^https://)(.*):443$")
_ALLOW_ORIGIN = b"access-control-allow-origin"
_EXPOSED = (
    b"access-control-expose-headers",
    b"X-Task-Id, Retry-After, X-Should-Retry, X-Vercel-AI-UI-Message-Stream",
)


def _name_of(host: str) -> str:
    """Without its port. Empty for text that is no host."""
    match = _HOST.fullmatch(host.lower())
    return match["v6"] or match["name"] if match else ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost" or name.endswith(".localhost")


def _listed_origin(text: str, settings: Settings) -> str:
    """As a browser would send it."""
    origin = _DEFAULT_PORT.sub(r"\1\2", text.lower().removesuffix("/"))
    if origin == "*" and not settings.api_keys:
        raise SettingsError("allowed_origins = * would let any web page submit tasks. List origins, or set API keys.")
    if origin != "*" and not _ORIGIN.fullmatch(origin):
        raise SettingsError("Invalid entry in allowed_origins: write it like https://app.example.com, with no path.")
    return origin


def _listed_host(text: str) -> str:
    if name := _name_of(text):
        return name
    raise SettingsError("Invalid entry in allowed_hosts: write it like gateway.example.com, with no scheme or *.")


class Origins:
    """The policy."""

    def __init__(self, settings: Settings) -> None:
        self.keyless = not settings.api_keys
        self._no_auth = settings.no_auth
        if self.keyless and not self._no_auth and not _is_loopback(settings.host):
            raise SettingsError(
                f"Listening on {settings.host!r} needs API keys. Put the output of `tokentee key` in "
                "TOKENTEE_API_KEYS, or pass --no-auth to let anyone who can reach it use your upstreams."
            )
        self._origins = {_listed_origin(text, settings) for text in settings.allowed_origins}
        self._hosts = {_listed_host(text) for text in settings.allowed_hosts} | {settings.host.lower()}
        self.allows = lru_cache(256)(self._allows)
        self.keyless_refusal = lru_cache(256)(self._keyless_refusal)

    def _allows(self, origin: str, host: str) -> bool:
        if "*" in self._origins or origin in self._origins:
            return True
        match = _ORIGIN.fullmatch(origin)
        return match is not None and (match["host"] == host.lower() or _is_loopback(_name_of(match["host"])))

    def _keyless_refusal(self, client: str, host: str) -> ApiError | None:
        # An app that mounts the gateway chooses where it listens, so the check at start-up is not enough.
        if not self._no_auth and (address := _address(client)) and not address.is_loopback:
            return ApiError(403, "foreign_client", "Without API keys, only this machine is served. Set api_keys.")
        # A page can point its own name at this machine (DNS rebinding), but cannot do that with a bare address.
        name = _name_of(host)
        if _is_loopback(name) or (name and name in self._hosts) or (self._no_auth and _address(name)):
            return None
        return ApiError(403, "foreign_host", "Without API keys, this Host must be listed in allowed_hosts.")


class OriginGuard:
    """Pure ASGI middleware. Streams write to the socket directly, so it costs nothing per event."""

    def __init__(self, app: ASGIApp, origins: Origins) -> None:
        self._app = app
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        origins, app, headers = self._origins, self._app, dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        if (origin := headers.get(b"origin")) is not None:
            is_preflight = scope["method"] == "OPTIONS" and b"access-control-request-method" in headers
            if origins.allows(origin.decode("latin-1"), host):
                send = _with_cors(send, origin)
                if is_preflight:
                    app = _preflight(headers.get(b"access-control-request-headers", b"").decode("latin-1"))
            elif origins.keyless or is_preflight:
                app = error_response(ApiError(403, "foreign_origin", "List this page's origin in allowed_origins."))
        if origins.keyless:
            refusal = origins.keyless_refusal((scope.get("client") or [""])[0], host)
            # Orchestrators probe by any name and from any address.
            if refusal and scope["path"].removeprefix(scope.get("root_path", "")) not in ("/healthz", "/readyz"):
                app = error_response(refusal)
        return await app(scope, receive, send)


def _preflight(requested_headers: str) -> Response:
    """Any header is allowed, since SDKs add their own, and `*` would not cover Authorization."""
    headers = {
        "access-control-allow-methods": "GET, HEAD, POST, DELETE",
        "access-control-allow-headers": requested_headers or "Authorization, Content-Type, Last-Event-ID",
        "access-control-max-age": "7200",
        "vary": "Access-Control-Request-Headers",
    }
    return Response(status_code=204, headers=headers)


def _with_cors(send: Send, origin: bytes) -> Send:
    async def send_with_cors(message: Message) -> None:
        if message["type"] == "http.response.start" and _ALLOW_ORIGIN not in dict(message["headers"]):
            message["headers"] = [*message["headers"], (_ALLOW_ORIGIN, origin), _EXPOSED, (b"vary", b"Origin")]
        await send(message)

    return send_with_cors
