"""Runs the real Compose on a copy of the project, which has a .env of the test's and not the developer's."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
from functools import cache

from tests.support.processes import ROOT, need


@cache
def _program():
    if shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        return ["docker", "compose"]
    return [need("docker-compose")]


class Compose:
    def __init__(self, folder, dotenv=""):
        self.folder, self.dotenv, self._name = folder, folder / ".env", f"tokentee-test-{secrets.token_hex(4)}"
        listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
        for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
        if dotenv:
            self.dotenv.write_text(dotenv)

    async def __call__(self, *arguments):
        """Returns its output."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("TOKENTEE_")}
        command = [*_program(), "--project-name", self._name, *arguments]
        done = await asyncio.to_thread(
            subprocess.run, command, cwd=self.folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def services(self):
        return json.loads(await self("config", "--format", "json"))["services"]

    async def running(self, service):
        """The ids of its containers."""
        return set((await self("ps", "--quiet", "--status", "running", service)).split())
