"""What the commands share: the gateway's clients, signals, errors and exit codes."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, NoReturn

from tokentee.client import ApiError, Client
from tokentee_cli.settings import read_settings
from tokentee_cli.terminal.screen import note


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    CANCELLED = 3
    RESTARTED = 4


class Clients(NamedTuple):
    quick: Client
    """It makes a command's first call, so that a gateway that is down is reported at once."""
    retrying: Client
    """It outlasts a gateway's restart."""


def _exit_on_signal(number: int, _: object) -> NoReturn:
    warnings.simplefilter("ignore", RuntimeWarning)  # The signal may fall between making a coroutine and starting it.
    sys.exit(128 + number)


def run(config: Path | None, url: str | None, main: Callable[[Clients], int]) -> NoReturn:
    settings = read_settings(config, url=url)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup and background jobs ignore signals on purpose.
            signal.signal(number, _exit_on_signal)
    try:
        with (
            Client(settings.url, settings.api_key, timeout=10, retry_for=0) as quick,
            Client(settings.url, settings.api_key, timeout=settings.heartbeat * 2 + 10) as retrying,
        ):
            code = main(Clients(quick, retrying))
    except ApiError as error:
        note(error.message + (" This command reads TOKENTEE_API_KEY." if error.status == 401 else ""))
        code = Exit.FAILED
    except ValueError as error:
        note(str(error))
        code = Exit.USAGE
    except OSError as error:
        # Python flushes standard output as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            code = 128 + signal.SIGPIPE
        else:
            note(f"Cannot read the input or write the output: {error}")
            code = Exit.FAILED
    sys.exit(code)
