"""Commands for operators."""

import typer

commands = typer.Typer()
