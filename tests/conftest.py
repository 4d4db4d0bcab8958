from contextlib import AsyncExitStack

import pytest
from hypothesis import settings

from tests.support.stack import Stack

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    """Two gateways and two workers on default settings, shared by a file's tests."""
    async with Stack(tmp_path_factory.mktemp("stack"), gateways=2, workers=2) as shared:
        yield shared


@pytest.fixture
async def start(tmp_path_factory):
    """`await start(...)` gives a Stack of the test's own."""
    async with AsyncExitStack() as stacks:
        yield lambda **options: stacks.enter_async_context(Stack(tmp_path_factory.mktemp("stack"), **options))
