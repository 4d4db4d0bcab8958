"""HTTP clients that make a stock SDK's calls through a gateway durable. docs/sdks.md is their manual.

They are for httpx2 if that is installed, and otherwise for httpx. Neither is a dependency.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

lazy from tokentee.transport.asynchronous import AsyncTransport
lazy from tokentee.transport.blocking import Transport


def _library(given: Any) -> Any:
    return given or import_module("httpx2" if find_spec("httpx2") else "httpx")


def _options(library: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Every stream holds a connection, so the library's limit of 100 would make the next one wait."""
    return {"limits": library.Limits(max_connections=None, max_keepalive_connections=100)} | options


def http_transport(library: Any = None, **options: Any) -> Any:
    """`library` is the module httpx or httpx2. `options`, such as `verify` or `proxy`, are those of its Client."""
    library = _library(library)
    return Transport(library, library.Client(**_options(library, options)))


def async_http_transport(library: Any = None, **options: Any) -> Any:
    library = _library(library)
    return AsyncTransport(library, library.AsyncClient(**_options(library, options)))


def http_client(library: Any = None, **options: Any) -> Any:
    """For `OpenAI(http_client=...)` and the like. The arguments are those of `http_transport`."""
    return _library(library).Client(transport=http_transport(library, **options), **_of_the_client(options))


def async_http_client(library: Any = None, **options: Any) -> Any:
    return _library(library).AsyncClient(transport=async_http_transport(library, **options), **_of_the_client(options))


def _of_the_client(options: dict[str, Any]) -> dict[str, Any]:
    """The others concern connections, which the transport makes."""
    return {name: options[name] for name in ("timeout", "headers", "base_url", "params") if name in options}
