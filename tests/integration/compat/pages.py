"""Builds the stock clients' pages, and drives the one that has `useChat`."""

import subprocess

import pytest

from tests.support.processes import until


def bundle(packages, folder, name, script, *options):
    command = [packages / ".bin" / "esbuild", script, "--bundle", "--minify", *options, f"--outfile={folder}/{name}.js"]
    subprocess.run(command, cwd=packages.parent, check=True)
    (folder / f"{name}.html").write_text(f'<meta charset="utf-8"><body><script type="module" src="{name}.js"></script>')


class Chat:
    def __init__(self, page, chat_id):
        self.page, self.id = page, chat_id

    async def send(self, case, **more):
        await self.page.evaluate("message => void chat.sendMessage(message)", {"text": case.marker, **more})

    async def shows(self, status, *answers):
        rendered = """() => [document.querySelector('main')?.dataset.status,
            ...[...document.querySelectorAll('.assistant')].map(bubble => bubble.textContent)]"""

        async def matches():
            self._shown = await self.page.evaluate(rendered)
            return self._shown == [status, *answers]

        try:
            await until(matches, 40)
        except AssertionError:
            pytest.fail(f"the page shows {self._shown}, with the error {await self.get('chat.error?.message')}")

    async def get(self, expression):
        return await self.page.evaluate(expression)
