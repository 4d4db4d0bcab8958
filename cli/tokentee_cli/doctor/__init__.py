"""`tokentee doctor`."""

import typer

commands = typer.Typer()
