"""Whom a gateway without API keys serves: callers on its own machine, unless `no_auth` opens it to all."""

import re
from collections.abc import Iterator
from functools import lru_cache

from starlette.types import Scope

from tokentee.errors import ApiError
from tokentee_core.addresses import address_in, is_loopback
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_gateway.auth.hosts import ORIGIN, name_of

_PROXY_HEADERS = frozenset((b"x-forwarded-for", b"x-real-ip", b"forwarded"))
_FORWARDED_FOR = re.compile(r'\bfor="?([^;,"]*)', re.IGNORECASE)

_FOREIGN_CLIENT = "Without API keys, only this machine is served, also through a proxy. Set api_keys."
_FOREIGN_HOST = (
    "Without API keys, this name is not served. Set api_keys, or if only this machine can reach the name, "
    "list it in allowed_hosts."
)


class KeylessPolicy:
    def __init__(self, settings: Settings) -> None:
        self._no_auth, self._in_container = settings.no_auth, settings.in_container
        if not (self._no_auth or self._in_container or is_loopback(settings.host)):
            raise SettingsError(
                f"Listening on {settings.host!r} needs API keys. Put the output of `tokentee key` in "
                "TOKENTEE_API_KEYS, or pass --no-auth to let anyone who can reach it use your upstreams."
            )
        self._listed = {_listed_host(text) for text in settings.allowed_hosts} | {settings.host.lower()}
        self._serves = lru_cache(256)(self._serves_host)
        # Orchestrators probe by any name and from any address, and so do scrapers that have their own key.
        self._unchecked_paths = {"/healthz", "/readyz"} | ({"/metrics"} if settings.metrics_key else set())

    def refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> ApiError | None:
        if scope["path"].removeprefix(scope.get("root_path", "")) in self._unchecked_paths:
            return None
        if not self._no_auth and not all(map(_is_this_machine, self._callers(scope))):
            return ApiError(403, "foreign_client", _FOREIGN_CLIENT)
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._serves(host) or not self._serves(self._host_before_proxy(host, headers)):
            return ApiError(403, "foreign_host", _FOREIGN_HOST)
        return None

    def _callers(self, scope: Scope) -> Iterator[str]:
        """The connection's peer, and those whom proxies name. A caller can add to these, but cannot take one away."""
        # An app that mounts the gateway chooses where it listens, so the check at start-up is not enough.
        peer = (scope.get("client") or [""])[0]
        if not self._in_container and _is_address(peer):
            yield peer
        for name, value in scope["headers"]:
            if name in _PROXY_HEADERS:
                line = value.decode("latin-1")
                yield from map(str.strip, _FORWARDED_FOR.findall(line) if name == b"forwarded" else line.split(","))

    def _host_before_proxy(self, host: str, headers: dict[bytes, bytes]) -> str:
        """By default nginx names no caller and puts the gateway's own address in Host, so its calls look local.

        A browser gives that away: it says when a page has called its own site, and it names the page.
        """
        if self._no_auth or headers.get(b"sec-fetch-site") not in (b"same-origin", b"same-site"):
            return host
        url = (headers.get(b"origin") or headers.get(b"referer", b"")).decode("latin-1")
        page = ORIGIN.match(url) if url.startswith(("http:", "https:")) else None  # An extension's page has no site.
        return page["host"] if page and _is_this_machine(host) else host

    def _serves_host(self, host: str) -> bool:
        name = name_of(host)
        # A page can point its own name at this machine (DNS rebinding), but cannot do that with a bare address.
        return bool(name) and (is_loopback(name) or name in self._listed or (self._no_auth and _is_address(name)))


@lru_cache(256)
def _is_address(name: str) -> bool:
    return address_in(name) is not None


@lru_cache(256)
def _is_this_machine(host: str) -> bool:
    """`host` may have a port. Without one, an IPv6 address may lack its brackets."""
    return is_loopback(name_of(host) or host)


def _listed_host(text: str) -> str:
    if name := name_of(text):
        return name
    raise SettingsError("Invalid entry in allowed_hosts: write it like gateway.example.com, with no scheme or *.")
