"""Runs the app on uvicorn."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from tokentee.errors import SettingsError
from tokentee.settings import Settings
from tokentee_gateway.app import Gateway
from tokentee_gateway.protocol import Protocol

log = logging.getLogger(__name__)

END_STREAMS_OVER = 1
KEEP_ALIVE = 75
"""Longer than proxies keep theirs, or they would reuse a connection as it closes."""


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
        patience = max(KEEP_ALIVE, 2 * frozen_timeout)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(int(patience * 1000), 2**31 - 1))
    return listener


@asynccontextmanager
async def serving_gateway(settings: Settings) -> AsyncIterator[str]:
    """Yields its URL."""
    gateway = Gateway(settings)
    config = uvicorn.Config(
        gateway,
        http=Protocol,
        ws="none",
        lifespan="off",
        backlog=4096,
        log_config=None,
        access_log=False,  # It would hold the tokens in query strings.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    async with gateway:
        listener = _listen(settings.host, settings.port, settings.frozen_timeout)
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
