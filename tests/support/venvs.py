"""Virtual environments, for tests of what users install."""

import asyncio
import subprocess
import sys
import tomllib

from tests.support.processes import ROOT


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


async def new_venv(folder, *requirements):
    """Returns its folder of programs."""
    await asyncio.to_thread(run, sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    await asyncio.to_thread(run, *pip, "install", "--no-compile", *requirements)
    return folder / "venv/bin"


def dependencies_of(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]["dependencies"]
