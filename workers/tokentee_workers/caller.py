"""The HTTP client for upstreams and webhooks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from tokentee.events import Error
from tokentee.overrides import merge, override
from tokentee.store.tasks import Job
from tokentee.upstream import Offer, Upstream
from tokentee_workers.endpoint import Endpoint
from tokentee_workers.failure import Failure, from_status

log = logging.getLogger(__name__)

CONNECTION_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
MOST_ERROR_BYTES = 1 << 16
LONGEST_MESSAGE = 2000
SHORT_CALL = 10
"""Seconds for a stop call, or for the body of an error."""


def new_session() -> aiohttp.ClientSession:
    # aiohttp's defaults would cap calls at 100 and five minutes, and share cookies between tenants.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"Accept-Encoding": "identity", "Content-Type": "application/json", "User-Agent": "tokentee"},
    )


class Call(NamedTuple):
    """A POST."""

    url: str
    headers: CIMultiDict[str]
    body: bytes
    stop: dict[str, Any] | None = None
    """Set if closing the socket leaves this call running. With a `path` added, it is what `Caller.stop` takes."""


class _Body(aiohttp.BytesPayload):
    """Tells when connecting is over, and the upstream may start to act."""

    on_send: Callable[[], None] | None = None

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if self.on_send:
            self.on_send()
        await super().write_with_length(writer, content_length)


class Caller:
    """Calls one upstream. Raises SettingsError if its settings cannot work."""

    def __init__(self, session: aiohttp.ClientSession, upstream: Upstream) -> None:
        self.upstream = upstream
        self._endpoint = Endpoint(upstream)
        self.provider = self._endpoint.provider
        model = upstream.overrides.get("model") or upstream.defaults.get("model")
        self.offer = Offer(upstream.kind, self._endpoint.params, model if isinstance(model, str) else None)
        self._session = session
        self._timeout = aiohttp.ClientTimeout(total=None, connect=upstream.connect_timeout)

    def call(self, task_id: str, job: Job) -> Call:
        upstream, endpoint = self.upstream, self._endpoint
        body = override(merge(upstream.defaults, msgspec.json.decode(job.request)), upstream.overrides)
        request = self.provider.request(upstream, dict(body), endpoint.pasted(job.params))
        headers = CIMultiDict(self.provider.headers(task_id, job.about))
        if job.traceparent:
            headers["traceparent"] = job.traceparent
        headers.update(endpoint.headers)
        stop = None if request.stop_body is None else {"params": job.params, "body": request.stop_body}
        return Call(endpoint.url(job.params, request.path), headers, msgspec.json.encode(request.body), stop)

    def post(
        self, call: Call, on_send: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        body = _Body(call.body, content_type="application/json")
        body.on_send = on_send
        if not self.upstream.restarts:
            # A pooled connection that has gone stale looks like a call that was cut, which could not be repeated.
            call.headers["Connection"] = "close"
        # A redirect would let the upstream choose the host that gets the key.
        return self._session.post(
            call.url,
            data=body,
            headers=call.headers,
            timeout=self._timeout,
            allow_redirects=False,
            proxy=self._endpoint.proxy,
            ssl=self._endpoint.ssl,
        )

    async def refusal(self, response: aiohttp.ClientResponse) -> Failure:
        """For a status other than 2xx, which says enough even if its body is cut."""
        body = b""
        with suppress(*CONNECTION_FAULTS):
            async with asyncio.timeout(SHORT_CALL):
                while len(body) < MOST_ERROR_BYTES and (more := await response.content.readany()):
                    body += more
        failure = from_status(response.status, response.headers, body.decode(errors="replace"))
        if response.status in (404, 405):
            failure.message += (
                f" (If the request is right, check the upstream's url: write it like {self.provider.example_url},"
                " or give the whole endpoint.)"
            )
        elif response.status == 401:
            failure.message += " (Check the upstream's key.)"
        return failure

    def error(self, failure: Failure) -> Error:
        """What viewers may see of it. It is shortened last, so that no key is cut in two and missed."""
        message = self._endpoint.redact(failure.message[:MOST_ERROR_BYTES])
        return Error(failure.code, message[:LONGEST_MESSAGE], failure.status)

    async def stop(self, stop: dict[str, Any]) -> bool:
        """Makes the upstream's stop call. Returns False if it is worth trying again."""
        try:
            url = self._endpoint.url(stop["params"], stop["path"])
            call = Call(url, self._endpoint.headers.copy(), msgspec.json.encode(stop["body"]))
            async with asyncio.timeout(SHORT_CALL), self.post(call) as response:
                if response.status >= 300:
                    fields = {"upstream": self.upstream.name, "status": response.status}
                    log.warning("an upstream refused a stop call", extra={"fields": fields})
                return response.status < 500 and response.status not in (408, 429)
        except (*CONNECTION_FAULTS, Failure):  # Failure: this worker's URL has other placeholders.
            return False
