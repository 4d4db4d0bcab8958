import pytest

from tests.integration.access.credentials import KEY, KEYED
from tests.support.stack import Stack
from tokentee import AsyncClient


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    """Two gateways with keys and no worker. A publisher may be silent for 3 s."""
    async with Stack(tmp_path_factory.mktemp("stack"), 2, 0, publisher_timeout=3, **KEYED) as shared:
        yield shared


@pytest.fixture
async def client(stack):
    async with AsyncClient(stack.api.url, KEY) as connected:
        yield connected
