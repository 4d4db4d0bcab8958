"""What `tokentee doctor` asks of a gateway: a stream that calls no model, and the state of Redis and the workers."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import Struct
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tokentee_core.concurrency import wait_for_event
from tokentee_core.entries import to_json
from tokentee_core.errors import Unavailable, invalid
from tokentee_core.store.overview import overview
from tokentee_core.store.servers import Server, describe_primaries
from tokentee_gateway.api.formats.events import Sse
from tokentee_gateway.fanout.hub import Hub, OpenStream
from tokentee_gateway.http.responses import json_response, stream_headers
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import EVENT_STREAMS, Json, Operations, parameter

LONGEST = 600
TICK_AFTER = 0.2

operations = Operations()


class Start(Struct, tag="start", rename="camel"):
    """The request as it reached the gateway."""

    seconds: int
    has_query: bool
    last_event_id: str | None
    heartbeat: float


class Tick(Struct, tag="tick"):
    """A write of its own, since a proxy may pass the first one on with the headers and hold back the rest."""


class Done(Struct, tag="done"):
    interrupted: bool
    """The gateway is shutting down."""


class Served(Struct):
    workers: int
    queued: int


class System(Struct, rename="camel"):
    redis_fault: str | None
    redis: list[Server] = []
    upstreams: dict[str, Served] = {}


class _Probe:
    """`start`, `tick`, then only heartbeats for as long as asked, then `done`."""

    def __init__(self, hub: Hub, start: Start) -> None:
        self._hub = hub
        self._start = start
        self._ending = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = () if scope["method"] == "HEAD" else self._events()
        self._hub.open_streams[self._ending.set] = OpenStream()
        headers = Sse.headers | stream_headers(self._hub.settings.heartbeat)
        try:
            await StreamingResponse(body, headers=headers)(scope, receive, send)
        finally:
            del self._hub.open_streams[self._ending.set]

    async def _events(self) -> AsyncIterator[bytes]:
        start = self._start
        yield _encode(1, start)
        await asyncio.sleep(TICK_AFTER if start.seconds else 0)
        yield _encode(2, Tick())
        deadline = time.monotonic() + start.seconds
        while (left := deadline - time.monotonic()) > 0:
            if await wait_for_event(self._ending, min(left, start.heartbeat)):
                break
            if left > start.heartbeat:
                yield Sse.heartbeat
        yield _encode(3, Done(self._ending.is_set()))


def _encode(number: int, event: Struct) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (number, to_json(event))


@operations.add(
    "GET",
    "/v1/probe",
    "probeStream",
    "A stream that calls no model, for `tokentee doctor`.",
    replies={200: None},
    parameters=(
        parameter("query", "seconds", "How long it stays silent.", type="integer", minimum=0, maximum=LONGEST),
    ),
    media_types=EVENT_STREAMS,
)
async def stream(context: Context) -> ASGIApp:
    context.access.require_key()
    query, headers = context.request.query_params, context.request.headers
    seconds = query.get("seconds", "0")
    if seconds not in map(str, range(LONGEST + 1)):
        raise invalid(f"seconds must be a whole number from 0 to {LONGEST}.")
    return _Probe(
        context.hub, Start(int(seconds), bool(query), headers.get("last-event-id"), context.settings.heartbeat)
    )


@operations.add("GET", "/v1/probe/system", "probeSystem", "The state of Redis and the workers.", replies={200: Json})
async def system(context: Context) -> ASGIApp:
    """Answers also while Redis is away, with as much as is known."""
    context.access.require_key()
    found = System(context.store.fault)
    with suppress(Unavailable):  # An ACL may refuse INFO.
        found.redis = await describe_primaries(context.store.partitions)
    try:
        state, announced = await overview(context.store, context.access.tenant), await context.upstreams.all()
    except Unavailable as error:
        found.redis_fault = error.message
    else:
        found.upstreams = {
            name: Served(sum(name in worker.upstreams for worker in state.workers), queue.depth)
            for name, queue in state.queues.items()
            if name in announced or queue.depth
        }
    return json_response(found)
