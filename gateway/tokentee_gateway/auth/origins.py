"""Which web pages may call the gateway: CORS, and without API keys the checks that keep all other pages out."""

import ipaddress
import re
from functools import lru_cache

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_gateway.http.responses import error_response

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://(?P<host>{_HOST.pattern})")
_PROXY_HEADERS = frozenset((b"x-forwarded-for", b"x-real-ip", b"forwarded"))
_FORWARDED_FOR = re.compile(r'\bfor="?([^;,"]*)', re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"(?<=^http://)(.*):80$|(?<=^https://)(.*):443$")


def _name_of(host: str) -> str:
    """Drops the port. Returns nothing for text that is no host."""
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


def _forwarded_for(scope: Scope) -> list[str]:
    """The callers that proxies have named. A caller can add to these, but cannot take its own address away."""
    lines = [(name, value.decode("latin-1")) for name, value in scope["headers"] if name in _PROXY_HEADERS]
    return [
        caller.strip()
        for name, value in lines
        for caller in (_FORWARDED_FOR.findall(value) if name == b"forwarded" else value.split(","))
    ]


def _listed_origin(text: str, settings: Settings) -> str:
    """Returns it as a browser would send it."""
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


class OriginPolicy:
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
        self._refusal_of = lru_cache(256)(self._refusal)

    def _allows(self, origin: str, host: str) -> bool:
        if "*" in self._origins or origin in self._origins:
            return True
        match = _ORIGIN.fullmatch(origin)
        return match is not None and (match["host"] == host.lower() or _is_loopback(_name_of(match["host"])))

    def keyless_refusal(self, scope: Scope, host: str) -> ApiError | None:
        is_proxied = not all(_is_loopback(caller) or _is_loopback(_name_of(caller)) for caller in _forwarded_for(scope))
        return self._refusal_of((scope.get("client") or [""])[0], host, is_proxied)

    def _refusal(self, client: str, host: str, is_proxied: bool) -> ApiError | None:
        """`is_proxied` says that a proxy has passed the call on from another machine."""
        name = _name_of(host)
        # An operator who lists a proxy's public name has chosen to serve its callers.
        if is_proxied and not self._no_auth and _is_loopback(name):
            message = "A proxy passed this call on from another machine. That needs api_keys, or --no-auth."
            return ApiError(403, "foreign_client", message)
        # An app that mounts the gateway chooses where it listens, so the check at start-up is not enough.
        if not self._no_auth and (address := _address(client)) and not address.is_loopback:
            return ApiError(403, "foreign_client", "Without API keys, only this machine is served. Set api_keys.")
        # A page can point its own name at this machine (DNS rebinding), but cannot do that with a bare address.
        if _is_loopback(name) or (name and name in self._hosts) or (self._no_auth and _address(name)):
            return None
        return ApiError(403, "foreign_host", "Without API keys, this Host must be listed in allowed_hosts.")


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
        # Orchestrators probe by any name and from any address.
        is_probe = scope["path"].removeprefix(scope.get("root_path", "")) in ("/healthz", "/readyz")
        if policy.keyless and not is_probe and (refusal := policy.keyless_refusal(scope, host)):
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
