import pytest

from tests.support.browser import chromium
from tests.support.stack import Stack


@pytest.fixture(scope="package")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), heartbeat=1) as shared:
        yield shared


@pytest.fixture(scope="package")
async def browser():
    async with chromium() as shared:
        yield shared


@pytest.fixture
async def context(browser):
    """A fresh profile. An uncaught error or a breach of the CSP in any of its tabs fails the test."""
    errors = []
    async with await browser.new_context() as fresh:
        fresh.on("weberror", lambda error: errors.append(error.error))
        fresh.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield fresh
    assert errors == []
