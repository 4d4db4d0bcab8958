"""Where an upstream is and how to reach it, worked out from its settings as a worker starts."""

import difflib
import os
import re
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

from msgspec.structs import asdict
from multidict import CIMultiDict
from yarl import URL

from tokentee_core.addresses import is_loopback
from tokentee_core.config.upstream import Upstream
from tokentee_core.errors import SettingsError
from tokentee_workers.providers import providers
from tokentee_workers.providers.base.provider import Provider, segment
from tokentee_workers.upstream.connector import basic_authorization

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_-]*)\}")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_SECRET_NAME = re.compile(r"key|token|secret|auth|pass|sig|cookie|code", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"(version|beta|content-type|accept)$", re.IGNORECASE)
_MASKED_KEY = r"\b[\w-]{3,20}\*{4,200}[\w-]{2,8}\b"
"""OpenAI quotes the two ends of a key that it refuses."""


class Endpoint:
    """Raises SettingsError, which names the setting and never holds its value."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self.provider = self._provider()
        url = self._parse("url", upstream.url, self.provider.example_url)
        if set("{}") & set(url.netloc + url.query + _PLACEHOLDER.sub("", url.path)):
            raise self._invalid("url", "a placeholder is a {name} in the path, and nowhere else")
        self.params = list(dict.fromkeys(_PLACEHOLDER.findall(url.path)))
        self.origin = URL(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
        self._base, self._written_endpoint = self._split_path(url.path)
        self._query = dict(parse_qsl(url.query, keep_blank_values=True)) | upstream.query
        key = self._key()
        self.headers = self._headers(url, key)
        self.proxy = self._proxy(url)
        self.tls = self._tls()
        passwords = (unquote(url.password or ""), (self.proxy and self.proxy.password) or "")
        self._secrets = _secrets([key, *passwords], [*self.headers.items(), *self._query.items()])

    def url(self, params: dict[str, str], path: str) -> str:
        """`path` is what the provider adds. Raises Failure for a value that could leave its segment."""
        path, _, query = path.partition("?")
        query = urlencode(self._query | dict(parse_qsl(query)), quote_via=quote) if query or self._query else ""
        return f"{self.origin}{_fill(self._base, params)}{path}{'?' if query else ''}{query}"

    def written_endpoint(self, params: dict[str, str]) -> str:
        """The endpoint that the configured URL ends in. It is empty for a base URL."""
        return _fill(self._written_endpoint, params)

    def redact(self, message: str) -> str:
        return self._secrets.sub("[removed]", message)

    def _invalid(self, setting: str, cause: str) -> SettingsError:
        return SettingsError(f"Invalid setting {self._upstream.where(setting)}: {cause}.")

    def _provider(self) -> type[Provider]:
        kind = self._upstream.kind
        if kind not in providers():
            hint = "".join(
                f"did you mean {match}? " for match in difflib.get_close_matches(kind.lower(), providers(), 1)
            )
            raise self._invalid("kind", f"{hint}The kinds are {', '.join(providers())}")
        for other, provider in providers().items():
            for name, default in asdict(provider.options_type()).items():
                if other != kind and self._upstream.options.get(name, default) != default:
                    raise self._invalid(name, f'it needs kind = "{other}"')
        methods = prefill.methods if (prefill := providers()[kind].prefill) else ()
        if self._upstream.continuation not in (None, *methods):
            raise self._invalid("continuation", f"the kind {kind} has {' and '.join(methods) or 'no such method'}")
        if self._upstream.system and not providers()[kind].chat.takes_system:
            raise self._invalid("system", f"an upstream of kind {kind} keeps its own system prompt")
        return providers()[kind]

    def _parse(self, setting: str, text: str, example: str) -> SplitResult:
        with suppress(ValueError):
            url = urlsplit(text.strip())
            if url.scheme in ("http", "https") and URL(text.strip()).host and url.port != 0 and len(text.split()) == 1:
                return url
        raise self._invalid(setting, f"write a URL that starts with http:// or https://, such as {example}")

    def _split_path(self, path: str) -> tuple[str, str]:
        if not self.provider.endpoint_path:
            return path, ""
        path = path.rstrip("/")
        if written := self.provider.endpoint_path.search(path):
            return path[: written.start()], written[0]
        for kind, provider in providers().items():
            if provider.endpoint_path and provider.endpoint_path.search(path):
                raise self._invalid("url", f'it ends in an endpoint of another kind. Set kind = "{kind}"')
        return self.provider.base_path(path), ""

    def _key(self) -> str:
        upstream = self._upstream
        given = [name for name in ("key", "key_env", "key_file") if getattr(upstream, name)]
        if len(given) > 1:
            raise self._invalid(given[1], f"{given[0]} is set as well. Keep one")
        key = os.environ.get(upstream.key_env, "") if upstream.key_env else upstream.key or ""
        if upstream.key_file:
            try:
                key = Path(upstream.key_file).expanduser().read_text("utf-8-sig")
            except (OSError, ValueError) as error:
                raise self._invalid("key_file", f"cannot read it as UTF-8 text ({type(error).__name__})") from None
        if given and not key.strip():
            # A key that was put there by mistake must not be printed, and no key looks like this.
            shown = re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", upstream.key_env or "")
            raise self._invalid(given[0], f"{shown[0] if shown else 'what it names'} is empty or not set")
        if not _HEADER_VALUE.fullmatch(key.strip()):
            raise self._invalid(given[0], "a key is one line of ASCII")
        return key.strip()

    def _headers(self, url: SplitResult, key: str) -> CIMultiDict[str]:
        headers: CIMultiDict[str] = CIMultiDict()
        key_header = self._upstream.key_header or self.provider.key_header
        if not _HEADER_NAME.fullmatch(key_header):
            raise self._invalid("key_header", "write the name of a header, such as api-key")
        if key:
            is_bearer = key_header.lower() == "authorization"
            headers[key_header] = f"Bearer {key.removeprefix('Bearer ')}" if is_bearer else key
        if url.username:
            if "Authorization" in headers:
                raise self._invalid("url", "its user and password need the header that carries the key. Set key_header")
            headers["Authorization"] = basic_authorization(unquote(url.username), unquote(url.password or ""))
        for name, value in self._upstream.headers.items():
            if not _HEADER_NAME.fullmatch(name) or not _HEADER_VALUE.fullmatch(value):
                raise self._invalid("headers", "a name has no spaces or colon, and a value is one line of ASCII")
            headers[name] = value
        return headers

    def _proxy(self, url: SplitResult) -> URL | None:
        proxy, host = self._upstream.proxy, url.hostname or ""
        if proxy is None and not is_loopback(host) and not proxy_bypass(f"{host}:{url.port}" if url.port else host):
            proxy = getproxies().get(url.scheme)
        if not proxy or proxy == "none":
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        self._parse("proxy", proxy, f'http://proxy:3128, or "none" to ignore {url.scheme.upper()}_PROXY')
        return URL(proxy.strip())

    def _tls(self) -> ssl.SSLContext:
        try:
            return _tls_context(self._upstream.ca_file or None)
        except (OSError, ValueError) as error:
            raise self._invalid("ca_file", f"cannot read it as PEM certificates ({type(error).__name__})") from None


@cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Upstreams share a context, because loading the system's certificates is slow."""
    context = ssl.create_default_context(cafile=ca_file and os.path.expanduser(ca_file))
    context.set_alpn_protocols(["http/1.1"])
    return context


def _fill(path: str, params: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: segment(f"params.{found[1]}", params.get(found[1])), path)


def _secrets(known: list[str], fields: list[tuple[str, str]]) -> re.Pattern[str]:
    """Any header or query value may be a key, unless it is short and its name does not say so."""
    values = set(known)
    for name, value in fields:
        if _SECRET_NAME.search(name) or (len(value) >= 12 and not _PUBLIC_NAME.search(name)):
            values |= {value, value.rpartition(" ")[2]}
    values |= {spelling for value in values for spelling in (quote(value), quote(value, safe=""))}
    # Local servers take any key, and removing one like "x" would wreck the message.
    longest_first = sorted((value for value in values if len(value) >= 4), key=len, reverse=True)
    return re.compile("|".join([*map(re.escape, longest_first), _MASKED_KEY]))
