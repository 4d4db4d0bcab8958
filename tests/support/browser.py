"""The installed Chromium and Firefox, driven by Playwright."""

import shlex
import sys
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.processes import ROOT, need

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@asynccontextmanager
async def chromium(*flags):
    """Yields a Playwright Browser that calls nothing of its own accord."""
    program = need("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *_OFFLINE, *flags])
        async with browser:
            yield browser


@asynccontextmanager
async def firefox(folder):
    command = shlex.join([sys.executable, "-m", "tests.support.firefox", need("firefox-esr", "firefox")])
    (program := folder / "firefox").write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {command} "$@"\n')
    program.chmod(0o755)
    async with async_playwright() as playwright:
        browser = await playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        async with browser:
            yield browser
