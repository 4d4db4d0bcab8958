"""What a route's handler is given: the request, who sent it, and the gateway's services."""

import re
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Send

from tokentee.events import Error
from tokentee.message import Task
from tokentee_core.blobs import Blobs
from tokentee_core.budget import Loan
from tokentee_core.errors import invalid, task_not_found
from tokentee_core.store.topics import TASK_ID
from tokentee_core.store.transcripts import require_task
from tokentee_gateway.auth.access import Access
from tokentee_gateway.auth.authenticator import Authenticator
from tokentee_gateway.fanout.hub import Hub
from tokentee_gateway.http.body import read_json
from tokentee_gateway.http.responses import send_in_pieces
from tokentee_gateway.http.sink import HIGH_WATER
from tokentee_gateway.routing.upstream_registry import UpstreamRegistry

_NAME = re.compile(r"(?!\.\.?\Z)[^/\x00-\x1f\x7f-\x9f]{1,256}")
_PREFIX = re.compile(r"(/[A-Za-z0-9._~%-]+)+")


class Services(NamedTuple):
    hub: Hub
    authenticator: Authenticator
    upstreams: UpstreamRegistry


class Context:
    __slots__ = (
        "_authenticator",
        "access",
        "blobs",
        "hub",
        "reply_memory",
        "request",
        "request_memory",
        "settings",
        "store",
        "upstreams",
    )

    access: Access
    request_memory: Loan
    reply_memory: Loan
    """These three are set for every route under /v1."""

    def __init__(self, request: Request, services: Services) -> None:
        self.request, self.blobs = request, Blobs()
        self.hub, self._authenticator, self.upstreams = services
        self.store, self.settings = self.hub.store, self.hub.settings

    def authenticate(self) -> None:
        self.access = self._authenticator.authenticate(self.request)
        self.request_memory = Loan(self.hub.capacity.requests, self.access.account)
        self.reply_memory = Loan(self.hub.capacity.replies, self.access.account)

    async def read_task(self, task_id: str, *, watching: bool = False) -> Task:
        return await require_task(self.store, self.access.tenant, task_id, watching=watching, memory=self.reply_memory)

    async def send(self, response: ASGIApp, send: Send) -> None:
        """A large response stays charged to `reply_memory` while the client reads it."""
        scope = self.request.scope
        if isinstance(response, Response) and len(response.body) > HIGH_WATER:
            await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
            await send_in_pieces(bytes(response.body), scope, send, self.settings.frozen_timeout)
        else:
            await response(scope, self.request.receive, send)

    def task_id(self) -> str:
        task_id: str = self.request.path_params["taskId"]
        if not TASK_ID.fullmatch(task_id):
            raise task_not_found()
        return task_id

    def name(self, parameter: str) -> str:
        return checked_name(parameter, self.request.path_params[parameter])

    def query[T](self, type_: type[T]) -> T:
        """An empty or repeated parameter is refused, since leaving it out would widen what is asked for."""
        given = self.request.query_params
        for name in given:
            if given.getlist(name) != [given[name] or None]:
                raise invalid(f"The parameter {name[:64]!r} must have one value, which is not empty.")
        try:
            return msgspec.convert(dict(given), type_, strict=False)
        except msgspec.ValidationError as error:
            raise invalid(f"The query is wrong: {str(error)[:300]}.") from None

    def prefix(self) -> str:
        """What stands before /v1 for this caller. Anyone may send the header, but it changes only their own reply."""
        stripped = self.request.headers.get("x-forwarded-prefix", "").rstrip("/")
        return (stripped if _PREFIX.fullmatch(stripped) else "") + quote(self.request.scope.get("root_path", ""))

    def shown(self, task: Task) -> Task:
        """Adds the eventsUrl. A token that may only submit or cancel learns the task's state, not its content."""
        if not self.access.may("read"):
            task.text = task.reasoning = ""
            task.tool_calls, task.sources, task.data, task.parts = [], [], [], []
            task.metadata = task.provider_data = task.usage = task.model = task.user = None
            task.error = task.error and Error(task.error.code, "A token with the read scope can see the message.")
        token = self.access.read_token(task.task_id)
        task.events_url = f"{self.prefix()}/v1/tasks/{task.task_id}/events" + (f"?token={token}" if token else "")
        return task

    async def body[T](self, type_: type[T]) -> T:
        return await read_json(self.request, self.settings, type_, self.request_memory, None)

    async def body_to_submit[T](self, type_: type[T]) -> T:
        """For a route that does not look into long strings. Their base64 waits in `blobs`, where `submit` finds it."""
        return await read_json(self.request, self.settings, type_, self.request_memory, self.blobs)


def checked_name(field: str, value: str) -> str:
    if not _NAME.fullmatch(value):
        message = f"{field} must be 1 to 256 characters, without / or control characters, and not . or .."
        raise invalid(message)
    return value
