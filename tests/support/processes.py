import asyncio
import inspect
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOKENTEE = [sys.executable, "-m", "tokentee_cli"]

# Below the range of outgoing connections, so that a port stays free while its server restarts.
_ports = itertools.count(os.getpid() * 211)


def free_port():
    """A Cluster node also gets the port 10,000 above it."""
    while True:
        port = 11000 + next(_ports) % 10000
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 10000)),
        ):
            return port


def need(*programs):
    """The path of the first that is installed. Without one the test is skipped, or in CI fails."""
    for program in programs:
        if path := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{programs[0]} is not installed")


async def until(condition, seconds=20):
    """Waits until `condition()`, which may be async, gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        await asyncio.sleep(0.02)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clean_env(**more):
    """Bytecode is cached even where the environment says not to, since the tests start a thousand processes."""
    left_out = ("TOKENTEE_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)} | more


class Process:
    """Its output goes to a file in `folder`, which is also where it runs."""

    _numbers = itertools.count()

    def __init__(self, command, folder, env=None, port=None):
        self.command, self.folder, self.env, self.port = list(map(str, command)), folder, clean_env(**env or {}), port
        self._log = Path(folder, f"process-{next(self._numbers)}.log")
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    async def listening(self):
        await until(lambda: listens(self.port) or not self.alive, 60)
        assert self.alive, self.output
        return self

    @property
    def alive(self):
        return self.popen.poll() is None

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def rss(self):
        """In bytes."""
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.popen.pid)])) * 1024

    def signal(self, number):
        self.popen.send_signal(number)

    async def exited(self, seconds=20):
        await until(lambda: not self.alive, seconds)
        return self.popen.returncode

    def kill(self):
        if self.alive:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
