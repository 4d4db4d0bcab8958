"""The console and the browser client: static files, open to anyone."""

import hashlib
from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

_STATIC = Path(__file__).parents[1] / "static"
_CONSOLE = {path.name: path for path in (_STATIC / "console").iterdir()}
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".ts": "text/plain",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted Types make the browser refuse any string as HTML, so a model's text can only be shown as text.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@cache
def _load(path: Path) -> tuple[bytes, str]:
    body = path.read_bytes()
    return body, f'"{hashlib.sha256(body).hexdigest()[:32]}"'


def _file(request: Request, path: Path) -> Response:
    body, etag = _load(path)
    if etag in request.headers.get("if-none-match", ""):
        return Response(None, 304, _HEADERS | {"etag": etag})
    return Response(body, 200, _HEADERS | {"etag": etag}, _TYPES[path.suffix])


def _route(url: str, name: str) -> Route:
    async def serve(request: Request) -> Response:
        return _file(request, _STATIC / name)

    return Route(url, serve)


async def _console_file(request: Request) -> Response:
    if path := _CONSOLE.get(request.path_params["name"]):
        return _file(request, path)
    raise HTTPException(404)


ROUTES: list[BaseRoute] = [
    _route("/", "console/index.html"),
    _route("/client.js", "client.js"),
    _route("/client.d.ts", "client.d.ts"),
    Route("/console/{name}", _console_file),
]
