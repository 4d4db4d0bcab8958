"""The two ways in which a reply reaches its caller: as the upstream sent it, or in frames for a transport."""

import re
from abc import ABC, abstractmethod

from starlette.types import Send

from tokentee.errors import ApiError
from tokentee.transport.frames import BODY, BROKEN, END, HEAD, HEARTBEAT, frame
from tokentee_core.entries import to_json
from tokentee_core.passthrough import Dialect, ReplyHead
from tokentee_gateway.fanout.output import Output
from tokentee_gateway.http.responses import UNBUFFERED, start_response, stream_headers

STATUS_WAITS_FOR = 3
"""In heartbeats. Many proxies give up after a minute without a status."""
_JSON, _JSON_LINES = "application/json", ("ndjson", "jsonl")
# The upstream chooses the content type, and a page of its own must not run on the gateway's origin.
_OWN_HEADERS = UNBUFFERED | {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}


def error_body(dialect: Dialect, error: ApiError) -> bytes:
    values = {b"message": error.message, b"code": error.code, b"status": error.status}
    template = (error.status == 429 and dialect.rate_limit_error) or dialect.error
    return re.sub(rb"\$(\w+)", lambda found: to_json(values[found[1]]), template.encode())


def _headers_for(head: ReplyHead) -> dict[str, str]:
    """Workers have made the retries already, and a client's own would be a second task."""
    return head.headers | ({"x-should-retry": "false"} if head.status >= 400 else {})


class Delivery(ABC):
    """`head` is what the client has been told, if anything."""

    def __init__(self, output: Output, send: Send, headers: dict[str, str], head: ReplyHead | None) -> None:
        self.dialect = Dialect()
        self.head = head
        self.is_between_events = True
        self._output = output
        self._send = send
        self._headers = headers

    @abstractmethod
    async def open(self, heartbeat: float) -> None:
        """Called once the caller is known to have a right to the reply."""

    @abstractmethod
    async def begin(self, head: ReplyHead, *, is_final: bool = True) -> None:
        """An error that is not final is worth another try by the client."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def keep_alive(self, streams: bool) -> None: ...

    @abstractmethod
    def end(self, last: bytes) -> None: ...

    @abstractmethod
    def break_off(self, error: ApiError) -> bool:
        """Makes the client raise where the protocol has no way to. Returns whether the response may end in order."""

    @abstractmethod
    async def cut_off(self, error: ApiError) -> bool:
        """Like `fail`, where the gateway ends the response while the task goes on."""

    async def fail(self, error: ApiError, *, is_final: bool = True) -> bool:
        """Returns whether the response may end in order."""
        body, head = error_body(self.dialect, error), self.head
        if head is None:
            await self.begin(ReplyHead(0, error.status, {"content-type": _JSON}, False), is_final=is_final)
            self.end(body)
        elif head.streams and self.is_between_events:
            self.end(
                body + b"\n" if self._is_in_lines(head) else self.dialect.error_event.encode().replace(b"$error", body)
            )
        else:
            return self.break_off(error)
        return True

    def _is_in_lines(self, head: ReplyHead) -> bool:
        return any(sign in self.dialect.stream_type + head.headers.get("content-type", "") for sign in _JSON_LINES)

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        await start_response(self._send, status, headers | _OWN_HEADERS | self._headers)


class Plain(Delivery):
    _quiet = 0
    _has_body = False

    async def open(self, heartbeat: float) -> None:
        """Nothing is sent before the upstream's status."""

    async def begin(self, head: ReplyHead, *, is_final: bool = True) -> None:
        self.head = head
        await self._start(head.status, _headers_for(head) if is_final else head.headers | {"retry-after": "1"})

    def write(self, data: bytes) -> None:
        self._has_body = True
        self._output.write(data)

    async def keep_alive(self, streams: bool) -> None:
        self._quiet += 1
        if self.head is None and self._quiet >= STATUS_WAITS_FOR:
            media_type = self.dialect.stream_type if streams else _JSON
            await self.begin(ReplyHead(0, 200, {"content-type": media_type, "x-should-retry": "false"}, streams))
        if self.head and self.head.streams and self.is_between_events:
            # Readers of JSON lines raise on a blank one.
            self._output.write(b" " if self._is_in_lines(self.head) else self.dialect.heartbeat.encode())
        elif self.head and not (self.head.streams or self._has_body):
            self._output.write(b"\n")  # JSON may start with blank lines.

    def end(self, last: bytes) -> None:
        self._output.write(last)

    def break_off(self, error: ApiError) -> bool:
        # After a 200 the SDKs take any JSON for an answer, so this is not JSON, and the response is left unfinished.
        self._output.write(b"" if self._has_body else f"{error.code}: {error}".encode())
        return False

    async def cut_off(self, error: ApiError) -> bool:
        return await self.fail(error, is_final=False)


class Framed(Delivery):
    """tokentee/transport/frames.py has the format."""

    async def open(self, heartbeat: float) -> None:
        await self._start(200, {"content-type": "text/event-stream"} | stream_headers(heartbeat))
        self._output.write(HEARTBEAT)

    async def begin(self, head: ReplyHead, *, is_final: bool = True) -> None:
        self.head = head
        shown = ReplyHead(head.attempt, head.status, _headers_for(head) | self._headers, head.streams)
        self._output.write(frame(HEAD, to_json(shown)))

    def write(self, data: bytes) -> None:
        self._output.write(frame(BODY, data))

    async def keep_alive(self, streams: bool) -> None:
        self._output.write(HEARTBEAT)

    def end(self, last: bytes) -> None:
        self._output.write(frame(END, last))

    def break_off(self, error: ApiError) -> bool:
        self._output.write(frame(BROKEN, f"{error.code}: {error}".encode()))
        return True

    async def cut_off(self, error: ApiError) -> bool:
        return True  # Without a last frame, the transport resumes.
