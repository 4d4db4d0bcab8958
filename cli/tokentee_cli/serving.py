"""`tokentee serve`: everything on one machine."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from tokentee.settings import Settings
from tokentee.upstream import Upstream
from tokentee_cli.demo import demo_upstream
from tokentee_cli.private_redis import private_redis
from tokentee_gateway.server import serving_gateway
from tokentee_workers.worker import run_worker


async def serve(settings: Settings, stop: asyncio.Event, hurry: asyncio.Event) -> None:
    given = settings
    async with AsyncExitStack() as stack:
        if not settings.redis_url:
            settings = replace(
                settings, redis_url=await stack.enter_async_context(private_redis(Path(settings.data_dir)))
            )
        if not settings.upstreams:
            settings = replace(
                settings, upstreams={"default": Upstream(url=await stack.enter_async_context(demo_upstream()))}
            )
        # The gateway outlasts the worker, so that viewers see the answers that it finishes while draining.
        url = await stack.enter_async_context(serving_gateway(settings))
        await run_worker(settings, stop, hurry, started=lambda: print(_welcome(given, url), flush=True))


def _welcome(given: Settings, url: str) -> str:
    redis = "yours" if given.redis_url else f"private, with its data in {given.data_dir}"
    upstreams = ", ".join(f"{name} ({upstream.kind})" for name, upstream in given.upstreams.items())
    key = ' \\\n    -H "Authorization: Bearer $TOKENTEE_API_KEY"' if given.api_keys else ""
    name = "default" if "default" in given.upstreams else next(iter(given.upstreams), "default")
    upstream = "" if name == "default" else f'"upstream": "{name}", '
    model = '"model": "MODEL", ' if given.upstreams else ""
    return f"""tokentee is running. Its console is at {url}
  Redis:    {redis}
  Upstream: {upstreams or "a scripted demo, not a model. Set TOKENTEE_UPSTREAM_URL for a real one."}

Stream an answer:
  curl -N {url}/v1/tasks -H 'Accept: text/event-stream'{key} \\
    -d '{{{upstream}"request": {{{model}"messages": [{{"role": "user", "content": "Hello"}}]}}}}'
"""
