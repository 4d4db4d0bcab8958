"""What a check found, and how it is printed."""

from typing import Literal, NamedTuple

import typer

Verdict = Literal["ok", "skip", "warn", "FAIL"]

_COLOURS = {"ok": "green", "skip": None, "warn": "yellow", "FAIL": "red"}


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    fix: str = ""


class Failure(Exception):
    """A request went so wrong that its check ends here."""

    def __init__(self, text: str, fix: str) -> None:
        super().__init__(text)
        self.finding = Finding("FAIL", text, fix)


def show(topic: str, finding: Finding) -> None:
    # The text can quote a stranger's server, which must not get to steer the terminal.
    text = "".join(character if character.isprintable() else " " for character in finding.text)
    typer.echo(f"{typer.style(finding.verdict.ljust(4), fg=_COLOURS[finding.verdict])}  {topic:13}  {text}")
    if finding.fix:
        typer.echo(f"{'Fix:':>19}  {finding.fix}")
