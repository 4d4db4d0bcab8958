"""The HTTP client for upstreams and webhooks."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

import aiohttp

from tokentee.upstream import Offer, Upstream
from tokentee_workers.providers import provider_for
from tokentee_workers.providers.base import Call

CONNECTION_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


def new_session() -> aiohttp.ClientSession:
    # aiohttp's defaults would cap calls at 100 and five minutes, and share cookies between tenants.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"Accept-Encoding": "identity", "Content-Type": "application/json", "User-Agent": "tokentee"},
    )


class Caller:
    """Calls one upstream."""

    def __init__(self, session: aiohttp.ClientSession, upstream: Upstream) -> None:
        self.upstream = upstream
        self.provider = provider_for(upstream.kind)
        self.offer = Offer(upstream.kind)
        self._session = session
        self._timeout = aiohttp.ClientTimeout(total=None, connect=upstream.connect_timeout)

    def post(self, call: Call) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # A redirect would let the upstream choose the host that gets the key.
        return self._session.post(
            call.url, data=call.body, headers=call.headers, timeout=self._timeout, allow_redirects=False
        )

    async def stop(self, stop: dict[str, Any]) -> bool:
        """Makes the upstream's stop call. Returns False if it is worth trying again."""
        try:
            async with asyncio.timeout(10), self.post(self.provider.stop_call(self.upstream, stop)) as response:
                return response.status < 500 and response.status not in (408, 429)
        except CONNECTION_FAULTS:
            return False
