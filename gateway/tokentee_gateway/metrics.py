"""What gateways report to Prometheus."""

import asyncio
import itertools

from prometheus_client import Counter, Gauge, Histogram, generate_latest

from tokentee_core.errors import Unavailable
from tokentee_core.store.membership import Store
from tokentee_core.store.overview import overview

VIEWERS = Gauge("tokentee_viewers", "Open event streams on this gateway")
SUBMITS = Counter("tokentee_submitted_tasks", "Tasks created", ["tenant", "upstream"])
RESUMES = Counter("tokentee_resumes", "Streams opened with an event id, by how they caught up", ["by"])
REFUSALS = Counter("tokentee_refusals", "Calls answered with an error", ["code"])
_QUEUE_DEPTH = Gauge("tokentee_queue_depth", "Tasks waiting for a worker, in the whole system", ["upstream"])
_QUEUE_AGE = Gauge("tokentee_queue_oldest_seconds", "Age of the oldest task that waits for a worker", ["upstream"])
_REDIS_UP = Gauge("tokentee_redis_up", "Whether Redis answered during this scrape")
_DELAY = Histogram(
    "tokentee_delivery_delay_seconds",
    "From an event's write in Redis to its arrival at this gateway, sampled",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
_sampled = itertools.cycle([True] + [False] * 15)


def observe_delay(seconds: float) -> None:
    if next(_sampled):
        _DELAY.observe(max(seconds, 0))


async def scrape(store: Store) -> bytes:
    """While Redis is away the queue's figures are left out, since an autoscaler would act on a zero."""
    try:
        async with asyncio.timeout(2):
            queues = (await overview(store)).queues
    except Unavailable, TimeoutError:
        queues = {}
    _REDIS_UP.set(bool(queues))  # `default` is always listed.
    _QUEUE_DEPTH.clear()
    _QUEUE_AGE.clear()
    for upstream, queue in queues.items():
        _QUEUE_DEPTH.labels(upstream).set(queue.depth)
        _QUEUE_AGE.labels(upstream).set(queue.oldest_seconds)
    return generate_latest()
