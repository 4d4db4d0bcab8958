"""Lists the commands. Their modules import lazily what they need, so that all of them start quickly."""

import gc
import sys

import typer

from tokentee_cli import admin, doctor, roles
from tokentee_cli.terminal import commands as terminal
from tokentee_core.errors import SettingsError

app = typer.Typer(
    help="tee for LLM tokens: one answer, any number of viewers, with resume and a stop that reaches the model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, keys among them.
)
for module in (roles, terminal, doctor, admin):
    app.add_typer(module.commands)


def main() -> None:
    gc.set_threshold(100_000)  # Importing makes many objects and no garbage, so collecting only slows the start.
    try:
        app()
    except SettingsError as error:
        print(f"tokentee: {error}", file=sys.stderr)
        sys.exit(2)
