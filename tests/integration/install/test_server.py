"""Installed outside the checkout, from a wheel and from a git URL."""

import asyncio
import signal
import sys

import pytest

from tests.integration.deploy.serve import run_printed_curl, welcomed
from tests.support.api import new_session
from tests.support.processes import ROOT, Process, need
from tests.support.venvs import run
from tokentee_cli.demo import SCRIPT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def from_a_wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", *folder.glob("*.whl"))


def from_git(folder):
    """What is committed, not what is in the working tree."""
    need("git")
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("install", [from_a_wheel, from_git])
async def test_serve_streams_an_answer_and_has_its_console(install, tmp_path):
    await asyncio.to_thread(install, tmp_path)
    serve = Process([tmp_path / "venv/bin/tokentee", "serve", "--port", 0], tmp_path, {"PYTHONPATH": ""})
    try:
        text, done = await run_printed_curl(serve)
        async with new_session() as session, session.get(await welcomed(serve)) as console:
            assert (console.status, console.content_type) == (200, "text/html")
        serve.signal(signal.SIGINT)
        assert await serve.exited() == 0
    finally:
        serve.kill()
    assert (text, done["status"]) == (SCRIPT, "completed")
