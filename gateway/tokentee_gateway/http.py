"""What every route shares: reading a request, and answering in JSON."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.entries import to_json
from tokentee.errors import ApiError, invalid, task_not_found
from tokentee.events import Error
from tokentee.message import Task
from tokentee.settings import Settings
from tokentee.store.partitions import Store
from tokentee.store.reading import TASK_ID
from tokentee_gateway.access import Access, Gate
from tokentee_gateway.body import read_json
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
        """With its eventsUrl. A token that may only submit or cancel learns the task's state, not its content."""
        if not self.access.may("read"):
            task.text = task.reasoning = ""
            task.tool_calls, task.sources, task.data = [], [], []
            task.metadata = task.provider_data = task.usage = None
            task.error = task.error and Error(task.error.code, "A token with the read scope can see the message.")
        task.events_url = self.gate.events_url(self.request, self.access, task.task_id)
        return task

    async def body(self, kind: type[T]) -> T:
        return await read_json(self.request, self.settings, kind)


Handler = Callable[[Call], Awaitable[ASGIApp]]
Endpoint = tuple[str, str, Handler]
"""Method, path and handler."""


def checked_name(field: str, value: str) -> str:
    if not _NAME.fullmatch(value):
        message = f"{field} must be 1 to 256 characters, without / or control characters, and not . or .."
        raise invalid(message)
    return value


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json")


def error_response(error: ApiError) -> Response:
    headers = dict(error.headers or {})
    if error.retry_after:
        headers["retry-after"] = str(error.retry_after)
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.status == 408:
        headers["connection"] = "close"
    return json_response({"error": {"code": error.code, "message": error.message}}, error.status, headers)
