"""Runs the app on uvicorn. This is the one module that reaches into uvicorn.

Writing to the transport skips a task switch per viewer and token, and aborting it is the only way to drop a client
that has stopped reading.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import ClassVar

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tokentee.background import Turnstile
from tokentee.errors import SettingsError
from tokentee.settings import Settings
from tokentee_gateway.app import Gateway
from tokentee_gateway.live.outlet import HIGH_WATER, OUTLET, Outlet

log = logging.getLogger(__name__)

END_STREAMS_OVER = 1
REQUESTS_PER_TURN = 16


class _SocketOutlet(Outlet):
    __slots__ = ("_protocol",)

    def __init__(self, protocol: "_Protocol", on_change: Callable[[], None]) -> None:
        super().__init__(on_change)
        self._protocol = protocol
        self.write = protocol.transport.write
        self.paused, self.gone = protocol.flow.write_paused, protocol.transport.is_closing()
        protocol.outlet = self

    def expect_end(self) -> None:
        pass  # What is left is below the high-water mark, and the transport sends it like any response.

    def close(self, *, abort: bool) -> None:
        protocol = self._protocol
        protocol.outlet = None
        if abort:
            protocol.cycle.disconnected = True
            protocol.transport.abort()


class _Protocol(HttpToolsProtocol):
    outlet: Outlet | None = None
    _unparsed = b""
    _arrivals: ClassVar = Turnstile(REQUESTS_PER_TURN)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(HIGH_WATER)

    def data_received(self, data: bytes) -> None:
        if self._unparsed:
            self._unparsed += data
            self.flow.pause_reading()
        elif self.cycle and not self.cycle.response_complete:
            super().data_received(data)
        else:
            self._unparsed = data
            self._unset_keepalive_if_required()
            self._arrivals.admit(self._begin_request)

    def _begin_request(self) -> None:
        data, self._unparsed = self._unparsed, b""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[OUTLET] = partial(_SocketOutlet, self)  # type: ignore[literal-required]

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.outlet:
            self.outlet.change(paused=True)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.outlet:
            self.outlet.change(paused=False)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # After a reset, uvicorn leaves this timer holding the whole request.
        if self.outlet:
            self.outlet.change(gone=True)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the command, which may have a worker and a Redis to stop too.


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None


@asynccontextmanager
async def serving_gateway(settings: Settings) -> AsyncIterator[str]:
    """Yields its URL."""
    gateway = Gateway(settings)
    config = uvicorn.Config(
        gateway,
        http=_Protocol,
        ws="none",
        lifespan="off",
        backlog=4096,
        log_config=None,
        access_log=False,  # It would hold the tokens in query strings.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than proxies keep theirs, or they would reuse a connection as it closes.
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    async with gateway:
        listener = _listen(settings.host, settings.port)
        serving = asyncio.create_task(server.serve([listener]))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            yield f"http://{host}:{listener.getsockname()[1]}"
        finally:
            await gateway.hub.end_streams(END_STREAMS_OVER)
            server.should_exit = True
            await serving


async def run_gateway(settings: Settings, stop: asyncio.Event) -> None:
    async with serving_gateway(settings) as url:
        log.info("gateway started", extra={"fields": {"url": url}})
        await stop.wait()
