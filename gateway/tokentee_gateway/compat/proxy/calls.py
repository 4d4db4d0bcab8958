"""Matches a stock client's request to one of an upstream's routes."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from tokentee.errors import ApiError
from tokentee_core.announcement import Announcement
from tokentee_core.config.upstream import SEGMENT
from tokentee_core.errors import invalid
from tokentee_core.passthrough import Call, Dialect, Route
from tokentee_gateway.compat.stock_task import caller_of
from tokentee_gateway.routing.context import Context

_HEADER_VALUE = re.compile(r"[ -~]{0,2000}")


@lru_cache(256)
def _pattern(template: str) -> re.Pattern[str]:
    """An SDK may or may not add the version, depending on whether the base URL that it replaces had one."""
    path = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(template))
    return re.compile(rf"(?:/v\d+(?:alpha|beta)?\d*)?{path}/?")


def find_route(announced: Announcement, method: str, path: str) -> tuple[Route, dict[str, str]] | None:
    """Returns the values of the route's placeholders too."""
    for route in announced.routes:
        if route.method == method and (found := _pattern(route.path).fullmatch(path)):
            return route, found.groupdict()
    return None


def unserved(what: str, served: list[str]) -> ApiError:
    """It is no 404, which SDKs report as a model that was not found."""
    return ApiError(400, "unsupported_path", f"tokentee does not pass on {what[:200]}. It serves {', '.join(served)}.")


def require_route(name: str, announced: Announcement, method: str, path: str) -> tuple[Route, dict[str, str]]:
    if not announced.routes:
        message = f"No worker has announced the routes of the upstream {name!r}. Start one, or finish upgrading them."
        raise ApiError(503, "no_workers", message, 1)
    if not (found := find_route(announced, method, path)):
        served = [f"{route.method} {route.path or '/'}" for route in announced.routes]
        raise unserved(f"{method} {path} to the upstream {name!r}", served)
    if found[0].role not in ("join", "stop_chat") and not all(map(SEGMENT.fullmatch, found[1].values())):
        raise invalid("A name in the path must be one segment: letters, digits and . _ : @ ~ -")
    return found


def call_for(context: Context, route: Route, dialect: Dialect, path_id: str, streams: bool) -> Call:
    request = context.request
    headers = {name: ",".join(values) for name in dialect.headers if (values := request.headers.getlist(name))}
    if not all(map(_HEADER_VALUE.fullmatch, headers.values())):
        raise invalid(f"The headers {', '.join(headers)} must be ASCII, and at most 2,000 characters long.")
    query = urlencode({name: request.query_params[name] for name in dialect.query if name in request.query_params})
    path = route.path.replace("{id}", path_id) + (query and "?" + query)
    return Call(route, path, headers, streams, caller_of(context.access))


def name_in(request: dict[str, Any], field: str) -> str | None:
    name = request.get(field) if field else None
    if not isinstance(name, str | None):
        raise invalid(f"{field} must be text.")
    return name


def params_of(context: Context) -> dict[str, str]:
    return dict(parse_qsl(context.request.headers.get("x-params", "")))
