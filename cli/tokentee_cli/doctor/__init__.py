"""`tokentee doctor`."""

from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from tokentee_cli.settings import read_settings
lazy from tokentee_cli.doctor.examination import examine

commands = typer.Typer()


@commands.command()
def doctor(
    url: Annotated[
        str | None, typer.Argument(help="The address that your users' clients call.", show_default="TOKENTEE_URL")
    ] = None,
    origin: Annotated[
        str | None, typer.Option(help="Check CORS for the page at this origin, such as https://app.example.com.")
    ] = None,
    seconds: Annotated[
        int | None,
        typer.Option(min=1, max=600, help="How long to hold a quiet stream open.", show_default="one heartbeat"),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Settings file.", show_default="tokentee.toml")] = None,
) -> None:
    """Find what breaks streams between here and a gateway, and check its Redis and workers. Calls no model."""
    settings = read_settings(config, url=url)
    if not asyncio.run(examine(settings.url, settings.api_key, origin, seconds)):
        raise typer.Exit(1)
