"""The gateway under examination, called the way a browser calls it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import msgspec
from aiohttp import ClientResponse
from multidict import CIMultiDictProxy

from tokentee.sse import SseParser
from tokentee_cli.doctor.findings import Failure
from tokentee_gateway.api.probe import Done, Start, Tick

Event = Start | Tick | Done

TIMEOUT = 30
ROUTE_IT = (
    "Forward /v1/ to a gateway with the path unchanged, or give doctor the URL under which /v1/ is forwarded. "
    "nginx: `location /v1/ { proxy_pass http://GATEWAY; }`. Vite: `server.proxy`."
)

_decode = msgspec.json.Decoder(Event).decode


class Echo(NamedTuple):
    start: Start
    headers: CIMultiDictProxy[str]


@dataclass(frozen=True)
class Target:
    session: aiohttp.ClientSession
    url: str
    key: str | None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        seconds: int = 0,
    ) -> AsyncIterator[ClientResponse]:
        """`seconds` is how long the response is meant to take. Like a browser's, a preflight carries no key."""
        login = {"Authorization": f"Bearer {self.key}"} if self.key and method != "OPTIONS" else {}
        try:
            async with self.session.request(
                method,
                self.url + path,
                headers={"Accept-Encoding": "gzip", **login, **(headers or {})},
                data=body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds + TIMEOUT),
            ) as response:
                yield response
        except TimeoutError:
            raise Failure(f"No complete answer in {seconds + TIMEOUT} s.", "Check the proxy's log.") from None
        except aiohttp.ClientSSLError as error:
            raise Failure(f"TLS failed: {error}", "Check the certificate, and that the port speaks HTTPS.") from None
        except aiohttp.ClientError as error:
            fix = "Check the URL, and that the gateway and any proxy before it are running."
            # Not the error's own text where that would quote the request's headers.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise Failure(f"The request failed: {cause}", fix) from None

    @asynccontextmanager
    async def probe(self, seconds: int, headers: Mapping[str, str] | None = None) -> AsyncIterator[ClientResponse]:
        accept = {"Accept": "text/event-stream", **(headers or {})}
        async with self.request("GET", f"/v1/probe?seconds={seconds}", accept, seconds=seconds) as response:
            if (response.status, response.content_type) != (200, "text/event-stream"):
                raise await self.refusal(response)
            yield response

    async def echo(self, headers: Mapping[str, str] | None = None) -> Echo:
        """A probe that ends at once, so that it gets past a proxy that buffers."""
        async with self.probe(0, headers) as response:
            heard = [event async for event in events_of(response) if event]
        if not heard or not isinstance(heard[0], Start):
            raise Failure("The stream that answered is not a gateway's probe.", ROUTE_IT)
        return Echo(heard[0], response.headers)

    async def refusal(self, response: ClientResponse) -> Failure:
        """Says who answered in the gateway's place, or why the gateway refused."""
        status = response.status
        if message := await gateway_error(response):
            return Failure(f"The gateway answered {status}: {message}", self._way_in(status))
        who = response.headers.get("Server", "Something other than a gateway")
        if 300 <= status < 400:
            where = response.headers.get("Location", "").partition("?")[0]
            return Failure(f"{who} redirects to {where}.", "Use the final URL, and exempt /v1/ from any login page.")
        if status in (502, 503, 504):
            fix = "Start a gateway, and check the address that the proxy forwards to."
            return Failure(f"{who} answered {status}: it gets no answer from a gateway.", fix)
        if response.content_type == "text/html":
            return Failure(f"{who} answered {status} with an HTML page, as a dev server or a CDN does.", ROUTE_IT)
        return Failure(f"{who} answered {status} with {response.content_type}.", ROUTE_IT)

    def _way_in(self, status: int) -> str:
        if status == 401 and self.key:
            return "Check TOKENTEE_API_KEY, and that the proxy passes the Authorization header on."
        if status == 401:
            return "Set TOKENTEE_API_KEY to one of the gateway's keys."
        return ROUTE_IT if status == 404 else ""


async def gateway_error(response: ClientResponse) -> str | None:
    """Its message, if the response is an error in the gateway's form."""
    with suppress(msgspec.DecodeError, KeyError):
        if response.content_type == "application/json":
            return msgspec.json.decode(await response.read(), type=dict[str, dict[str, str]])["error"]["message"]
    return None


async def events_of(response: ClientResponse) -> AsyncIterator[Event | None]:
    """None stands for a heartbeat. A cut ends it like a clean end: only `done` tells them apart."""
    parser = SseParser()
    try:
        async for data in response.content.iter_any():
            events = parser.feed(data)
            for _, text, _ in events:
                yield _decode(text)
            if not events:
                yield None
    except aiohttp.ClientPayloadError, aiohttp.ClientConnectionError:
        return
    except msgspec.DecodeError:
        raise Failure("The stream that answered is not a gateway's probe.", ROUTE_IT) from None
