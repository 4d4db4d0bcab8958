"""HTTP to the gateway: calls that are repeated, and streams that resume."""

import re
from collections.abc import AsyncGenerator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from tokentee.client.events import Done, Event, decode_events
from tokentee.client.retry import FAILURES, Retry
from tokentee.errors import ApiError
from tokentee.events import Error
from tokentee.sse import SseParser

Query = Mapping[str, str | None]


class _Refusal(Struct):
    error: Error


def segment(name: str) -> str:
    """Servers decode a path before they route it, so escaping alone would let these names reach another route."""
    if "/" in name or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not a taskId, msgId or channel: those hold no / and are not empty, . or ..")
    return quote(name, safe="")


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float, retry_for: float) -> None:
        if not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", url):
            raise ValueError("The gateway's URL must look like http://127.0.0.1:8000, with no password and no query.")
        if key and not re.fullmatch(r"[ -~]+", key):
            raise ValueError("The API key holds a line break or a character beyond ASCII.")
        self.url = str(URL(url)).rstrip("/")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self.retry_for = retry_for
        self._session: aiohttp.ClientSession | None = None
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        if self._session:
            await self._session.close()

    async def call[T](self, method: str, path: str, kind: type[T], body: Any = None, query: Query | None = None) -> T:
        """Only for calls that are safe to repeat."""
        data = None if body is None else msgspec.json.encode(body)
        retry = Retry(self.url, self.retry_for)
        while True:
            try:
                return await self.call_once(method, path, kind, data, query, seconds=self._timeout)
            except FAILURES as failure:
                await retry.after(failure)

    async def call_once[T](
        self,
        method: str,
        path: str,
        kind: type[T],
        data: bytes | None = None,
        query: Query | None = None,
        *,
        seconds: float,
    ) -> T:
        """Raises one of FAILURES."""
        headers, timeout = {"Content-Type": "application/json"} if data else {}, aiohttp.ClientTimeout(total=seconds)
        try:
            async with await self._open(method, path, query, headers, timeout, data) as response:
                return msgspec.json.decode(await response.read() or b"null", type=kind)
        except msgspec.DecodeError as error:
            raise self._not_a_gateway(str(error)) from None

    async def batches(
        self, path: str, last_id: str | None, *, until_done: bool, query: Query | None = None
    ) -> AsyncGenerator[list[Event]]:
        """Yields the events of each read from the socket together."""
        # Heartbeats arrive well within the timeout, so it passes only on a dead connection.
        timeout = aiohttp.ClientTimeout(connect=self._timeout, sock_read=self._timeout)
        retry = Retry(self.url, self.retry_for)
        while True:
            headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
            try:
                async with await self._open("GET", path, query, headers, timeout) as response:
                    if response.status == 204:
                        return
                    if response.content_type != "text/event-stream":
                        raise self._not_a_gateway(f"it sent {response.content_type} for an event stream")
                    retry.connected()
                    parser = SseParser()
                    while chunk := await response.content.readany():
                        retry.progressed()
                        if received := parser.feed(chunk):
                            last_id = received[-1][2]
                            yield (events := decode_events(received))
                            if until_done and events and type(events[-1]) is Done:
                                return
                # A gateway that shuts down ends its streams cleanly.
                await retry.pause()
            except msgspec.DecodeError as error:
                raise self._not_a_gateway(str(error)) from None
            except FAILURES as failure:
                await retry.after(failure)

    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
    ) -> aiohttp.ClientResponse:
        if self._closed:
            raise RuntimeError("This client is closed.")
        if self._session is None:
            # With a limit on connections, open streams would keep a cancel waiting.
            self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=self._headers)
        given = query and urlencode({name: value for name, value in query.items() if value is not None})
        url = URL(f"{self.url}{path}?{given or ''}", encoded=True)
        response = await self._session.request(
            method, url, headers=headers, data=data, timeout=timeout, allow_redirects=False
        )
        if response.status < 300:
            return response
        async with response:
            raise await self._refusal(response)

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        try:
            error = msgspec.json.decode(await response.read(), type=_Refusal).error
        except msgspec.DecodeError, UnicodeError:
            message = f"{self.url} answered HTTP {response.status}. Check TOKENTEE_URL, and any proxy in between."
            error = Error("http_error", message)
        wait = response.headers.get("Retry-After", "")
        return ApiError(response.status, error.code, error.message, int(wait) if wait.isdecimal() else None)

    def _not_a_gateway(self, cause: str) -> ApiError:
        return ApiError(200, "invalid_response", f"{self.url} does not answer like a tokentee gateway ({cause}).")
