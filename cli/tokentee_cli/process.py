"""Sets a process up for serving: logs, limits, the event loop and signals."""

import asyncio
import resource
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvloop

from tokentee_cli.garbage import collect_garbage
from tokentee_core.concurrency import LoopDied
from tokentee_core.config.settings import Settings
from tokentee_core.logs import configure_logs


def run(settings: Settings, main: Callable[[asyncio.Event, asyncio.Event], Awaitable[None]]) -> None:
    """`main` gets two events: `stop`, and `hurry`, which Ctrl-C or a second signal sets as well."""
    configure_logs(settings.log_level)
    # Every viewer and every upstream call is a file, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))

    async def with_signals() -> None:
        stop, hurry = asyncio.Event(), asyncio.Event()

        def on_signal(number: int) -> None:
            if stop.is_set() or number == signal.SIGINT:
                hurry.set()
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        collecting = asyncio.create_task(collect_garbage())
        try:
            await main(stop, hurry)
        finally:
            collecting.cancel()

    try:
        uvloop.run(with_signals())
    except LoopDied:
        raise SystemExit(1) from None
