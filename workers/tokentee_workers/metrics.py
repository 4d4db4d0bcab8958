"""What workers report to Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

RUNNING = Gauge("tokentee_running_tasks", "Tasks that this worker runs")
FINISHED = Counter("tokentee_finished_tasks", "Tasks that this worker ended", ["upstream", "status"])
RETRIES = Counter("tokentee_upstream_retries", "Calls repeated after a transient failure", ["upstream"])
FALLBACKS = Counter("tokentee_fallbacks", "Failed calls after which another upstream was called", ["upstream"])
CONTINUATIONS = Counter("tokentee_continuations", "Calls that went on from half an answer", ["upstream"])
WEBHOOKS = Counter("tokentee_webhooks", "Tries to deliver a webhook", ["tenant", "outcome"])
FIRST_TOKEN = Histogram(
    "tokentee_time_to_first_token_seconds",
    "From the claim to the first output",
    ["upstream"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
