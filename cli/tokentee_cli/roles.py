"""The commands that run a server: serve, gateway, worker and demo-upstream."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tokentee_cli.settings import read_settings
from tokentee_core.config.settings import Settings
lazy from tokentee_cli import demo, process, serving
lazy from tokentee_gateway.process import run_gateway
lazy from tokentee_workers.worker import run_worker

commands = typer.Typer()

Config = Annotated[Path | None, typer.Option(help="Settings file.", show_default="tokentee.toml")]
Host = Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="Port to listen on.", show_default="8000")]
RedisUrl = Annotated[str | None, typer.Option(help="Redis 7+ or Valkey.")]
NoAuth = Annotated[bool, typer.Option("--no-auth", help="Serve beyond this machine without API keys.")]
UpstreamUrl = Annotated[str | None, typer.Option(help="Base URL of the upstream named `default`.")]
UpstreamKind = Annotated[str | None, typer.Option(help="Its wire format.", show_default="openai")]


@commands.command()
def serve(
    config: Config = None,
    host: Host = None,
    port: Port = None,
    redis_url: RedisUrl = None,
    upstream_url: UpstreamUrl = None,
    upstream_kind: UpstreamKind = None,
    data_dir: Annotated[
        str | None, typer.Option(help="Where the private Redis keeps its data.", show_default=".tokentee")
    ] = None,
    no_auth: NoAuth = False,
) -> None:
    """Run a gateway and a worker, with a private Redis and a demo upstream unless you name your own."""
    settings = read_settings(
        config,
        host=host,
        port=port,
        redis_url=redis_url,
        upstream_url=upstream_url,
        upstream_kind=upstream_kind,
        data_dir=data_dir,
        no_auth=no_auth or None,
    )
    process.run(settings, partial(serving.serve, settings))


@commands.command()
def gateway(
    config: Config = None, host: Host = None, port: Port = None, redis_url: RedisUrl = None, no_auth: NoAuth = False
) -> None:
    """Run a gateway, which takes tasks and serves their events."""
    settings = read_settings(config, host=host, port=port, redis_url=redis_url, no_auth=no_auth or None)
    process.run(settings, partial(run_gateway, settings))


@commands.command()
def worker(
    config: Config = None,
    host: Host = None,
    port: Annotated[int | None, typer.Option(help="Serve /healthz, /readyz and /metrics on this port.")] = None,
    redis_url: RedisUrl = None,
    upstream_url: UpstreamUrl = None,
    upstream_kind: UpstreamKind = None,
    concurrency: Annotated[int | None, typer.Option(help="Most tasks at once.", show_default="1000")] = None,
) -> None:
    """Run a worker, which calls upstreams."""
    settings = read_settings(
        config,
        host=host,
        port=port,
        redis_url=redis_url,
        upstream_url=upstream_url,
        upstream_kind=upstream_kind,
        worker_concurrency=concurrency,
    )
    process.run(settings, partial(run_worker, settings, listen=port is not None))


@commands.command()
def demo_upstream(
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="Port to listen on.")] = 8001,
) -> None:
    """Run a scripted stand-in for a model, in OpenAI's format."""
    process.run(Settings(), lambda stop, _: demo.run_demo(host, port, stop))
