"""Runs a suite's steps under a progress display, and lays out the rows that they yield."""

import asyncio
import gc
import os
import platform
import subprocess
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from tokentee_cli.private_redis import server_program


@dataclass
class Step:
    table: str
    label: str
    rows: Callable
    """An async generator of dicts, whose keys are the table's columns."""
    deadline: float = 90


async def run_steps(steps):
    """Returns the rows of each table, and what went wrong."""
    tables, failures = defaultdict(list), []
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    # Drawing, like collecting garbage, would hold up the load and count as delay, so both happen between steps.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        bar = progress.add_task("", total=len(steps))
        for number, step in enumerate(steps):
            progress.update(bar, description=step.label, completed=number, refresh=True)
            gc.collect()
            gc.disable()
            try:
                async with asyncio.timeout(step.deadline):
                    async for row in step.rows():
                        tables[step.table].append(row)
            except Exception as error:
                progress.console.out(traceback.format_exc(), highlight=False)
                failures.append(f"{step.label} failed: {error!r}")
            finally:
                gc.enable()
    return tables, failures


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else value or ""


def _holds_text(rows, column):
    return any(isinstance(row[column], str) for row in rows)


def as_table(title, rows):
    columns = [Column(name, justify="left" if _holds_text(rows, name) else "right") for name in rows[0]]
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in rows:
        table.add_row(*map(cell, row.values()))
    return table


def as_markdown(title, rows):
    rule = ["---" if _holds_text(rows, name) else "---:" for name in rows[0]]
    lines = [rows[0], rule, *(map(cell, row.values()) for row in rows)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine():
    server = subprocess.check_output([server_program(), "--version"], text=True).split()
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{server[0]} {server[2].removeprefix('v=')}."
    )
