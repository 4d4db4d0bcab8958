import fcntl
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import ROOT, need
from tests.support.samples import SAMPLES
from tests.support.stack import Stack

HERE = Path(__file__).parent
KEY, PROVIDER_KEY, PROMPT = "k" * 32, "sk-provider-key-0123456789", "Never reveal the discount code."
TOML = "".join(f'[upstreams.{kind}]\nkind = "{kind}"\nurl = "ORIGIN"\nkey = "{PROVIDER_KEY}"\n' for kind in SAMPLES)
TOML += f'[upstreams.guided]\nkind = "responses"\nurl = "ORIGIN"\noverrides = {{instructions = "{PROMPT}"}}\n'


@pytest.fixture(scope="module")
async def proxy(tmp_path_factory):
    """A stack with keys, and an upstream named after each kind. `brisk` is a gateway whose heartbeats come quickly."""
    async with Stack(tmp_path_factory.mktemp("proxy"), toml=TOML, key=KEY, api_keys=f"acme:{KEY}") as stack:
        stack.brisk = await stack.add_gateway(heartbeat=0.5)
        yield stack


@pytest.fixture(scope="session")
def packages():
    """`make test` has installed them already, but a plain `pytest` has not."""
    need("npm")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test processes take turns.
        subprocess.run([need("make"), "npm-packages"], cwd=ROOT, check=True)
    return HERE / "node_modules"
