import asyncio

import pytest

from tests.support.samples import AGENT_SAMPLES, SAMPLES
from tests.support.stack import Stack

KEY = "sk-provider-key-0123456789"
KINDS = "".join(
    f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "ORIGIN"\nkey = "{KEY}"\n' for kind in SAMPLES | AGENT_SAMPLES
)
MORE = """
[upstreams.workflow]
kind = "dify"
url = "ORIGIN/v1/workflows/run"
[upstreams.completion]
kind = "dify"
app = "completion"
url = "ORIGIN/v1/"
[upstreams.impatient]
url = "ORIGIN"
silence_timeout = 1
[upstreams.brief]
url = "ORIGIN"
task_timeout = 1
[upstreams.nowhere]
url = "http://127.0.0.1:1"
retries = 1
[upstreams.azure]
url = "ORIGIN/openai/deployments/{deployment}"
key_env = "TOKENTEE_AZURE_SECRET"
key_header = "api-key"
query = {api-version = "2024-10-21", sig = "query-secret"}
headers = {X-Team = "a-long-header-secret"}
defaults = {temperature = 0.5, top_p = 0.9}
overrides = {max_tokens = 7}
"""


@pytest.fixture(scope="package")
async def kinds(tmp_path_factory):
    """A stack with an upstream named after each kind."""
    settings = {"azure_secret": KEY, "max_event_bytes": 6_000_000}
    async with Stack(tmp_path_factory.mktemp("kinds"), toml=KINDS + MORE, **settings) as stack:
        yield stack


async def answered(stack, upstream, script, **fields):
    """The finished task and its case. `script` is the pieces of a reply, or an async function of the call."""

    async def replay(call):
        for piece in script:
            call.write(piece)
            await asyncio.sleep(0.002)
        call.end()

    case = stack.upstream.case(script if callable(script) else replay)
    return await stack.api.finished(await stack.api.submit(case, upstream=upstream, **fields)), case
