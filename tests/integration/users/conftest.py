from contextlib import AsyncExitStack

import pytest

from tests.integration.access.credentials import KEYED
from tests.integration.clients.helpers import SECRET
from tests.support.cluster import Cluster
from tests.support.stack import Stack

TOML = f"""
[upstreams.other]
url = "ORIGIN/v1"

[upstreams.short]
url = "ORIGIN/v1"
overrides = {{ max_tokens = 100 }}

[upstreams.claude]
kind = "anthropic"
url = "ORIGIN"

[upstreams.gemini]
kind = "gemini"
url = "ORIGIN"

[upstreams.ollama]
kind = "ollama"
url = "ORIGIN"

[webhooks.acme]
url = "ORIGIN/hook"
secret = "{SECRET}"
"""


def pytest_generate_tests(metafunc):
    """Only quotas take another way on one Redis, where a task's partition is always its tenant's home."""
    if "shared" in metafunc.fixturenames:
        on_both = metafunc.module.__name__.endswith("test_quotas")
        metafunc.parametrize("shared", ["Cluster", *["one Redis"] * on_both], indirect=True, scope="module")


@pytest.fixture(scope="module")
async def shared(request, tmp_path_factory):
    """Two gateways and two workers with keys. `servers` has a client for each of Redis's primaries."""
    folder = tmp_path_factory.mktemp("users")
    async with AsyncExitStack() as exits:
        cluster = await exits.enter_async_context(Cluster(folder)) if request.param == "Cluster" else None
        settings = KEYED | ({"redis_url": cluster.url} if cluster else {})
        stack = await exits.enter_async_context(Stack(folder, gateways=2, workers=2, toml=TOML, **settings))
        stack.servers = [node.client for node in (cluster.nodes if cluster else [stack.redis])]
        yield stack
