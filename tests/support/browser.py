"""The installed Chromium, driven by Playwright."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.processes import need

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@asynccontextmanager
async def chromium():
    """Yields a Playwright Browser that calls nothing of its own accord."""
    program = need("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *_OFFLINE])
        try:
            yield browser
        finally:
            await browser.close()
