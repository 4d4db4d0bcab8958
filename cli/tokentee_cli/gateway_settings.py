"""Writes the gateways' share of the environment to a file, so that Compose need not give them the providers' keys.

Run it as `python -m tokentee_cli.gateway_settings FILE`.
"""

import os
import sys
from pathlib import Path

from dotenv import set_key

from tokentee_core.config.settings import Settings

NAMES = {f"TOKENTEE_{name.upper()}" for name in Settings.__struct_fields__} - {"TOKENTEE_API_KEY"}
"""Whatever has another name may be a secret of the workers. That includes the fields of upstreams and webhooks."""


def write(path: Path) -> None:
    (draft := path.with_name("draft")).write_text("")
    for name, value in os.environ.items():
        if name.upper() in NAMES:
            set_key(draft, name, value)
    draft.replace(path)  # A gateway that starts meanwhile must never read a file without its API keys.


if __name__ == "__main__":
    write(Path(sys.argv[1]))
