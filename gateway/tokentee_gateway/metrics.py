"""What gateways report to Prometheus."""

import itertools

from prometheus_client import Counter, Gauge, Histogram

VIEWERS = Gauge("tokentee_viewers", "Open event streams on this gateway")
SUBMITS = Counter("tokentee_submitted_tasks", "Tasks created", ["tenant", "upstream"])
RESUMES = Counter("tokentee_resumes", "Streams opened with an event id, by how they caught up", ["by"])
_DELAY = Histogram(
    "tokentee_delivery_delay_seconds",
    "From an event's write in Redis to its arrival at this gateway, sampled",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
_sampled = itertools.cycle([True] + [False] * 15)


def observe_delay(seconds: float) -> None:
    if next(_sampled):
        _DELAY.observe(max(seconds, 0))
