"""Serves the console and the browser client, which are static files and open to anyone."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

_PAGE = Path(__file__).parent / "page"
_CLIENT = Path(__file__).parents[1] / "static"
_HEADERS = {
    # Trusted Types make the browser refuse any string as HTML, so a model's text can only be shown as text.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; "
        "connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def _route(path: str, folder: Path, name: str = "", headers: dict[str, str] | None = None) -> Route:
    """Without a `name`, the path has it. A Mount at / would not do, since it would answer the API's 405s too."""
    files = StaticFiles(directory=folder)

    async def serve(request: Request) -> Response:
        response = await files.get_response(name or request.path_params["name"], request.scope)
        response.headers.update(_HEADERS | (headers or {}))
        return response

    return Route(path, serve)


ROUTES = [
    _route("/", _PAGE, "index.html"),
    _route("/console/{name}", _PAGE),
    _route("/client.js", _CLIENT, "client.js"),
    _route("/client/{name}", _CLIENT / "client"),
    # Systems take the extension .ts for video.
    _route("/client.d.ts", _CLIENT, "client.d.ts", {"content-type": "text/plain; charset=utf-8"}),
]
