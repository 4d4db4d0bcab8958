"""`tokentee serve`: everything on one machine."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tokentee_cli.demo import demo_upstream
from tokentee_cli.private_redis import private_redis
from tokentee_cli.terminal.questions import Question, request_for
from tokentee_core.concurrency import run_unless_died
from tokentee_core.config.settings import Settings
from tokentee_core.config.upstream import Upstream
from tokentee_core.open_files import RESERVED, open_files_limit
from tokentee_gateway.fanout.hub import Hub
from tokentee_gateway.http.server import Listener
from tokentee_gateway.process import run_gateway_during
from tokentee_workers.providers import providers
from tokentee_workers.worker import run_worker


async def serve(settings: Settings, stop: asyncio.Event, hurry: asyncio.Event) -> None:
    given, redis_died = settings, asyncio.Event()
    async with AsyncExitStack() as stack:
        if not settings.redis_url:
            redis = private_redis(Path(settings.data_dir), redis_died)
            settings = replace(settings, redis_url=await stack.enter_async_context(redis))
        if not settings.upstreams:
            demo = Upstream(url=await stack.enter_async_context(demo_upstream()), urls_may_differ=True)
            settings = replace(settings, upstreams={"default": demo})
        # The worker, the gateway and the demo, which holds the other end of each call, share the open files.
        limit = open_files_limit(settings)
        for_worker = min(limit // 3, settings.worker_concurrency + RESERVED)
        for_gateway = limit - for_worker * (1 if given.upstreams else 2)

        async def work(_: Hub, listener: Listener) -> None:
            own = replace(settings, max_open_files=for_worker)
            await run_worker(own, stop, hurry, started=lambda: print(_welcome(given, listener.url), flush=True))

        # The gateway outlasts the worker, so that viewers see the answers that it finishes while draining.
        gateway = run_gateway_during(replace(settings, max_open_files=for_gateway), stop, work)
        await run_unless_died(gateway, redis_died)


def _welcome(given: Settings, url: str) -> str:
    # "Every address" is not one that a client can call.
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    redis = "yours" if given.redis_url else f"private, with its data in {given.data_dir}"
    upstreams = ", ".join(f"{name} ({upstream.kind})" for name, upstream in given.upstreams.items())
    key = ' \\\n    -H "Authorization: Bearer $TOKENTEE_API_KEY"' if given.api_keys else ""
    body = json.dumps(_sample_task(given.upstreams))
    needs = []
    if '"MODEL"' in body:
        needs.append("your model's name in place of MODEL")
    if key:
        needs.append("one of your keys in TOKENTEE_API_KEY")
    return f"""tokentee is running. Its console is at {url}
  Redis:    {redis}
  Upstream: {upstreams or "a scripted demo, not a model. Set TOKENTEE_UPSTREAM_URL for a real one."}

Stream an answer{", with " if needs else ""}{" and ".join(needs)}:
  curl -N {url}/v1/tasks -H 'Accept: text/event-stream'{key} \\
    -d '{body}'
"""


def _sample_task(upstreams: dict[str, Upstream]) -> dict[str, Any]:
    name = "default" if "default" in upstreams else next(iter(upstreams), "default")
    request = _sample_request(upstreams[name]) if upstreams else request_for(None, Question("Hello", None, {}, {}))
    return ({} if name == "default" else {"upstream": name}) | {"request": request}


def _sample_request(upstream: Upstream) -> dict[str, Any]:
    provider = providers()[upstream.kind]
    if provider.takes_any_request:
        return {}
    needs_model = provider.chat.fields_with("$model") and "model" not in upstream.defaults | upstream.overrides
    return request_for(upstream.kind, Question("Hello", None, {"model": "MODEL"} if needs_model else {}, {}))
