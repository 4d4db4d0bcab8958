"""Runs an app on uvicorn."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_core.open_files import most_connections
from tokentee_gateway.http.body import LARGEST_HEAD
from tokentee_gateway.http.fast_path import choose_protocol

LAST_REQUESTS_GET = 2
KEEP_ALIVE = 75
"""It is longer than proxies keep their connections, or they would reuse one just as it closes."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the command, which may have a worker and a Redis to stop too.


def _listen(host: str, port: int, frozen_timeout: float) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    if sys.platform == "linux":
        # Closing a connection waits for what is unsent, for ever if the client has vanished or stopped reading.
        give_up_after = max(KEEP_ALIVE, 2 * frozen_timeout)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(int(give_up_after * 1000), 2**31 - 1))
    return listener


class Listener:
    def __init__(self, url: str, server: uvicorn.Server) -> None:
        self.url = url
        self._server = server

    def close(self) -> None:
        """Requests that are under way go on, and their connections close after them."""
        self._server.should_exit = True


@asynccontextmanager
async def serving_http(app: ASGIApp, settings: Settings) -> AsyncIterator[Listener]:
    config = uvicorn.Config(
        app,
        http=await choose_protocol(most_connections(settings)),
        h11_max_incomplete_event_size=LARGEST_HEAD,
        ws="none",
        lifespan="off",
        backlog=4096,
        log_config=None,
        access_log=False,  # It would hold the tokens in query strings.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE,
    )
    server, listener = _Server(config), _listen(settings.host, settings.port, settings.frozen_timeout)
    serving = asyncio.create_task(server.serve([listener]))
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        yield Listener(f"http://{host}:{listener.getsockname()[1]}", server)
    finally:
        server.should_exit = True
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, LAST_REQUESTS_GET)
