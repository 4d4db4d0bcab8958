"""What every route shares: reading a request, and answering in JSON."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.entries import to_json
from tokentee.errors import ApiError, task_not_found
from tokentee.message import Task
from tokentee.settings import Settings
from tokentee.store.partitions import Store
from tokentee.store.reading import TASK_ID
from tokentee_gateway.access import Access, Gate
from tokentee_gateway.live.hub import Hub

T = TypeVar("T")

_NAME = re.compile(r"(?!\.\.?\Z)[^/\x00-\x1f\x7f-\x9f]{1,256}")


class Call:
    """One request to the API, from someone who was let in."""

    __slots__ = ("access", "gate", "hub", "request")

    def __init__(self, request: Request, hub: Hub, gate: Gate) -> None:
        self.request = request
        self.hub = hub
        self.gate = gate
        self.access: Access = gate.admit(request)

    @property
    def store(self) -> Store:
        return self.hub.store

    @property
    def settings(self) -> Settings:
        return self.hub.settings

    def task_id(self) -> str:
        task_id: str = self.request.path_params["taskId"]
        if not TASK_ID.fullmatch(task_id):
            raise task_not_found()
        return task_id

    def name(self, parameter: str) -> str:
        return checked_name(parameter, self.request.path_params[parameter])

    def shown(self, task: Task) -> Task:
        task.events_url = self.gate.events_url(self.request, self.access, task.task_id)
        return task

    async def body(self, kind: type[T]) -> T:
        limit = self.settings.max_body_bytes
        too_large = ApiError(413, "body_too_large", f"The body is larger than {limit} bytes (max_body_bytes).")
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise too_large
        data = bytearray()
        try:
            async with asyncio.timeout(self.settings.body_timeout):
                async for piece in self.request.stream():
                    data += piece
                    if len(data) > limit:
                        raise too_large
        except (TimeoutError, ClientDisconnect):
            raise ApiError(408, "body_timeout", "The body did not arrive in time (body_timeout).") from None
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError as error:
            raise ApiError(422, "invalid_request", str(error)) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}") from None


Handler = Callable[[Call], Awaitable[ASGIApp]]
Endpoint = tuple[str, str, Handler]
"""Method, path and handler."""


def checked_name(field: str, value: str) -> str:
    if not _NAME.fullmatch(value):
        message = f"{field} must be 1 to 256 characters, without / or control characters, and not . or .."
        raise ApiError(422, "invalid_request", message)
    return value


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json")


def error_response(error: ApiError) -> Response:
    headers = {"retry-after": str(error.retry_after)} if error.retry_after else {}
    return json_response({"error": {"code": error.code, "message": error.message}}, error.status, headers)
