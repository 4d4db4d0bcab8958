"""`tokentee` with one safeguard switched off, to show that the chaos run can fail."""

import hashlib
import sys

from tokentee_cli.main import main
from tokentee_core.store.connection.scripts import DIGESTS, SOURCES
from tokentee_gateway.fanout.hub import Hub

if sys.argv.pop(1) == "fencing":
    check = "= fences[n] == fence"
    assert check in SOURCES["append"]
    SOURCES["append"] = SOURCES["append"].replace(check, "= true")
    DIGESTS["append"] = hashlib.sha1(SOURCES["append"].encode()).hexdigest()
else:
    Hub.resync = lambda *_: None
main()
