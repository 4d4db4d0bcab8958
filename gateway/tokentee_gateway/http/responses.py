"""Answers in JSON, and the heads of streams."""

import asyncio
import random
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope, Send

from tokentee.errors import ApiError
from tokentee.transport.frames import HEARTBEAT_HEADER
from tokentee_core.entries import to_json
from tokentee_gateway.http.sink import HIGH_WATER, SOCKET_SINK

UNBUFFERED = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


def stream_headers(heartbeat: float) -> dict[str, str]:
    return UNBUFFERED | {HEARTBEAT_HEADER: f"{heartbeat:g}"}


async def start_response(send: Send, status: int, headers: Mapping[str, str]) -> None:
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": raw})


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json")


async def send_in_pieces(body: bytes, scope: Scope, send: Send, frozen_timeout: float) -> None:
    """Returns only when the client has taken nearly all of it, or has been dropped for taking nothing."""
    try:
        for start in range(0, len(body), HIGH_WATER):
            end = start + HIGH_WATER
            async with asyncio.timeout(frozen_timeout):
                await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})
    except TimeoutError:
        drop_connection(scope)


def drop_connection(scope: Scope) -> None:
    """Without the fast path, the server closes the connection when it finds the response unfinished."""
    if sink := scope.get(SOCKET_SINK):
        sink(lambda: None).close(abort=True)


def refusal(request: Request, error: ApiError) -> Response:
    """An EventSource gives up at any status but 200, so it gets an empty stream if it should try again."""
    asked = request.method, request.headers.get("accept"), request.headers.get("cache-control")
    if error.retry_after and asked == ("GET", "text/event-stream", "no-cache"):
        wait = round(error.retry_after * random.uniform(1000, 2000))
        return Response(f"retry: {wait}\n: {error.code}\n\n", headers=UNBUFFERED, media_type="text/event-stream")
    return error_response(error)


def error_response(error: ApiError) -> Response:
    headers = dict(error.headers or {})
    if error.retry_after:
        headers["retry-after"] = str(error.retry_after)
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.status == 408:
        headers["connection"] = "close"
    return json_response({"error": {"code": error.code, "message": error.message}}, error.status, headers)
