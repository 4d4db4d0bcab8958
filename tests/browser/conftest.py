import pytest

from tests.support.browser import chromium, firefox
from tests.support.stack import Stack


@pytest.fixture(scope="package")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), heartbeat=1) as shared:
        yield shared


@pytest.fixture(scope="package", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
async def browser(request, tmp_path_factory):
    async with chromium() if request.param == "chromium" else firefox(tmp_path_factory.mktemp("firefox")) as shared:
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
