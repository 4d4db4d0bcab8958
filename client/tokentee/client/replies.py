"""What the gateway answers, besides tasks and events."""

from msgspec import Struct

from tokentee.events import Error, Status, Usage
from tokentee.message import Task


class Page(Struct):
    tasks: list[Task]
    next: str | None = None


class Token(Struct, rename="camel"):
    token: str
    expires_at: str


class WorkerInfo(Struct):
    id: str
    concurrency: int
    upstreams: list[str]
    draining: bool = False


class UpstreamInfo(Struct, rename="camel"):
    name: str
    kind: str | None
    """None until a worker announces it."""
    model: str | None
    queued: int
    oldest_seconds: float


class Activity(Struct):
    tenant: str
    workers: list[WorkerInfo]
    upstreams: list[UpstreamInfo]
    queued: int
    running: int


class TaskSummary(Struct, rename="camel"):
    task_id: str
    msg_id: str
    step: int
    channel: str | None
    upstream: str
    status: Status
    text: str
    """Only its beginning."""
    error: Error | None
    created_at: str
    finished_at: str | None
    user: str | None = None
    usage: Usage | None = None
    cancel_reason: str | None = None


class Summaries(Struct):
    tasks: list[TaskSummary]
    next: str | None = None
