"""A gateway process: its start and its orderly end."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from tokentee_core.concurrency import run_unless_died, wait_while
from tokentee_core.config.settings import Settings
from tokentee_gateway.app import Gateway
from tokentee_gateway.fanout.hub import Hub
from tokentee_gateway.http.server import Listener, serving_http

log = logging.getLogger(__name__)

END_STREAMS_OVER = 1
LISTENS_ON_FOR = 5
"""A load balancer has this long to see that the gateway is not ready. One that does not look is then refused."""


async def run_gateway_during(
    settings: Settings, stop: asyncio.Event, work: Callable[[Hub, Listener], Coroutine[Any, Any, None]]
) -> None:
    """It is not ready once `stop` is set, and ends all streams once `work` is over."""
    async with Gateway(settings) as gateway, serving_http(gateway, settings) as listener:
        gateway.hub.stop = stop
        try:
            await run_unless_died(work(gateway.hub, listener), gateway.hub.store.died)
        finally:
            await gateway.hub.end_streams(END_STREAMS_OVER)


async def run_gateway(settings: Settings, stop: asyncio.Event, hurry: asyncio.Event) -> None:
    """After `stop`, it serves the streams that cannot resume to their end, until drain_timeout or `hurry`."""

    async def drain_after_stop(hub: Hub, listener: Listener) -> None:
        log.info("gateway started", extra={"fields": {"url": listener.url}})
        await stop.wait()
        log.info("gateway draining", extra={"fields": {"streams": len(hub.open_streams)}})
        asyncio.get_running_loop().call_later(LISTENS_ON_FOR, listener.close)
        await hub.end_streams(END_STREAMS_OVER, only_resumable=True)
        await wait_while(lambda: hub.capacity.calls > 0 and not hurry.is_set(), settings.drain_timeout)

    await run_gateway_during(settings, stop, drain_after_stop)
