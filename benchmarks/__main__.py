"""The command behind `make bench`."""

import resource
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import rich
import typer
import uvloop

from benchmarks import interfaces, peers, publishing, scale, users
from benchmarks.chart import draw
from benchmarks.report import as_markdown, as_table, machine, run_steps

SUITES = {"peers": peers, "interfaces": interfaces, "publishing": publishing, "scale": scale, "users": users}
Suite = StrEnum("Suite", list(SUITES))
CHOICES = "\n\n".join(f"{name}: {', '.join(suite.NAMES)}" for name, suite in SUITES.items())
OPEN_FILES = 16_384

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(epilog=CHOICES)
def main(
    suite: Annotated[Suite, typer.Argument(help="What to measure.")] = Suite.peers,
    names: Annotated[list[str] | None, typer.Argument(help="Only these parts of it, from the lists below.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Tiny sizes, to see that it works.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the tables as Markdown.")] = False,
    chart: Annotated[Path | None, typer.Option(help="Draw the peers' figures in this SVG file.")] = None,
):
    """Measure tokentee as real processes on this machine, checking every token. Run nothing else meanwhile."""
    known = SUITES[suite].NAMES
    if unknown := set(names or ()).difference(known):
        raise typer.BadParameter(f"{suite} has no {', '.join(sorted(unknown))}. It has {', '.join(known)}.")
    if chart and suite != Suite.peers:
        raise typer.BadParameter("Only peers has a chart.")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard == resource.RLIM_INFINITY else hard, hard))

    tables, failures = uvloop.run(run_steps(SUITES[suite].steps(names or (), small)))
    for title, rows in tables.items():
        if markdown:
            print(as_markdown(title, rows))
        else:
            rich.print(as_table(title, rows))
        if chart:
            chart.write_text(draw(rows), encoding="utf-8")
    print(machine(), *failures, sep="\n")
    raise typer.Exit(bool(failures))


app(prog_name="python -m benchmarks")
