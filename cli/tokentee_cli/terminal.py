"""Commands that use a gateway: ask, watch, cancel and status."""

import typer

commands = typer.Typer()
