import argparse
import asyncio
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults.chaos.run import FAULTS, VIOLATIONS, chaos

parser = argparse.ArgumentParser(prog="make chaos ARGS=")
parser.add_argument("--tasks", type=int, default=2000)
parser.add_argument("--at-once", type=int, default=200)
parser.add_argument("--faults", choices=FAULTS, nargs="+", default=list(FAULTS), help="each gets a share of the tasks")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument(
    "--without", choices=["fencing", "gap-recovery"], help="switch off a safeguard, to see the run fail"
)
options = parser.parse_args()

total, share = Counter(), options.tasks // len(options.faults)
for kind in options.faults:
    with tempfile.TemporaryDirectory() as folder:
        tally = asyncio.run(chaos(Path(folder), share, options.seed, options.at_once, options.without, FAULTS[kind]))
    print(
        f"With {kind}:",
        *(f"{tally[name]:7}  {name}" for name in [*sorted(tally.keys() - VIOLATIONS), *VIOLATIONS]),
        sep="\n",
        flush=True,
    )
    total += tally
# A sixth are cancelled or damaged on purpose. Failing the rest would break no promise, but prove nothing either.
sys.exit(any(total[name] for name in VIOLATIONS) or total["tasks completed"] < options.tasks * 0.75)
