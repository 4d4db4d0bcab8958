"""What a gateway does to tasks: submit, cancel, erase and list."""

import hashlib
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from tokentee.background import breathe
from tokentee.entries import pack, to_json
from tokentee.errors import ApiError, task_not_found
from tokentee.events import Queued
from tokentee.store.partitions import CANCELS, Store, millis
from tokentee.store.topics import new_task_id, topic_of
from tokentee.upstream import Offer

BUBBLE_STAYS_STOPPED = 600

_REFUSALS: dict[bytes, tuple[int, str, str, int | None]] = {
    b"conflict": (
        409,
        "conflict",
        "This msgId and step were submitted with another request. Use a new msgId or step.",
        None,
    ),
    b"tenant_full": (
        429,
        "too_many_tasks",
        "This tenant has too many unfinished tasks (max_unfinished_per_tenant).",
        5,
    ),
    b"channel_full": (
        429,
        "too_many_tasks",
        "This channel has too many unfinished tasks (max_unfinished_per_token).",
        5,
    ),
    b"job_lost": (503, "redis_unavailable", "Redis lost the request as it was being stored. Try again.", 1),
    b"queue_full": (503, "queue_full", "The queue is full (max_queue). Try again shortly, or add workers.", 5),
}


class About(Struct, array_like=True):
    """What never changes of a task, and viewers may see."""

    msg_id: str
    step: int
    channel: str | None
    upstream: str


class Job(Struct):
    """What a worker needs. It is dropped at `done`."""

    tenant: str
    about: About
    metadata: Any
    params: dict[str, str]
    traceparent: str | None
    request: Raw


class Submission(Struct, kw_only=True):
    tenant: str
    request: dict[str, Any]
    upstream: str = "default"
    msg_id: str | None = None
    step: int = 0
    channel: str | None = None
    params: dict[str, str] = {}
    metadata: Any = None
    cancel_if_unwatched_for: float | None = None
    traceparent: str | None = None
    by_token: bool = False


class Receipt(NamedTuple):
    task_id: str
    is_new: bool
    is_queued: bool
    """False if there is more to know of the task than was submitted."""
    created: int


def timestamp(event_id: int) -> str:
    return datetime.fromtimestamp(event_id / 1e6, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


async def _digest(new: Submission) -> str:
    # Keys are sorted for the digest alone: models heed the order of a schema's properties.
    canonical = msgspec.json.encode([new.upstream, new.params, new.request], order="sorted")
    await breathe(len(canonical))
    digest = hashlib.sha256(canonical).hexdigest()[:32]
    await breathe(len(canonical))
    return digest


async def submit(store: Store, new: Submission) -> Receipt:
    settings = store.settings
    channel = topic_of(new.tenant, new.channel) if new.channel else None
    bubble = topic_of(new.tenant, new.channel, new.msg_id) if new.msg_id else None
    task_id = new_task_id(channel or bubble)
    if channel and not bubble:
        bubble = topic_of(new.tenant, new.channel, task_id)
    about = About(new.msg_id or task_id, new.step, new.channel, new.upstream)
    request = Raw(msgspec.json.encode(new.request))
    await breathe(len(request))
    task = {
        "tenant": new.tenant,
        "upstream": new.upstream,
        "about": to_json(about).decode(),
        "step": new.step,
        "channel": channel,
        "bubble": bubble,
        "digest": await _digest(new) if new.msg_id else None,
        "grace": millis(new.cancel_if_unwatched_for) if new.cancel_if_unwatched_for else None,
        "keep": millis(settings.task_retention),
        "keepLog": millis(min(settings.log_retention, settings.task_retention)),
        "attempts": settings.max_attempts,
        "patience": millis(settings.orphan_timeout),
    }
    limits = {
        "tenant": settings.max_unfinished_per_tenant,
        "queue": settings.max_queue,
        "wait": millis(settings.queue_timeout),
    }
    if new.by_token and channel:
        limits["channel"] = settings.max_unfinished_per_token
    given = {
        "id": task_id,
        "name": to_json(about.msg_id).decode(),
        "task": {name: str(value) for name, value in task.items() if value is not None},
        "limits": limits,
    }
    job = Job(new.tenant, about, new.metadata, new.params, new.traceparent, request)
    _, queued = pack(Queued(new.step, new.metadata))
    partition = store.partition_of(task_id)
    await partition.put_job(task_id, msgspec.json.encode(job))
    outcome, *found = await partition.run("submit", to_json(given), queued, bulk=True)
    if outcome in _REFUSALS:
        raise ApiError(*_REFUSALS[outcome])
    return Receipt(found[0].decode(), outcome != b"exists", outcome == b"created", int(found[1]))


async def cancel(store: Store, tenant: str, task_id: str, *, erase: bool = False) -> None:
    stopped = await store.partition_of(task_id).run("cancel", tenant, task_id, "erase" if erase else "")
    if stopped is None:
        raise task_not_found()
    CANCELS.labels("request").inc(stopped)


async def cancel_bubble(store: Store, tenant: str, channel: str, msg_id: str, *, by_token: bool = False) -> list[str]:
    """Returns the bubble's taskIds."""
    settings, bubble = store.settings, topic_of(tenant, channel, msg_id)
    accounts: list[str | int] = [f"tenant:{tenant}", settings.max_early_cancels_per_tenant]
    if by_token:
        accounts += [topic_of(tenant, channel), settings.max_early_cancels_per_token]
    memory = millis(min(BUBBLE_STAYS_STOPPED, settings.task_retention))
    reply = await store.partition_of(bubble).run("cancel_bubble", bubble, memory, *accounts)
    if reply is None:
        message = "Too many cancels named a msgId that has no task (max_early_cancels_per_tenant or _per_token)."
        raise ApiError(429, "too_many_cancels", message, 60)
    CANCELS.labels("request").inc(reply[0])
    return [task_id.decode() for task_id in reply[1]]


async def list_channel(
    store: Store, tenant: str, channel: str, after: str = "", count: int = 100, *, unfinished: bool = False
) -> list[str]:
    """TaskIds, oldest first."""
    topic = topic_of(tenant, channel)
    found = await store.partition_of(topic).run("list", topic, after, count, "open" if unfinished else "")
    return [task_id.decode() for task_id in found]


async def offers(store: Store) -> dict[str, Offer]:
    """The upstreams that workers have announced. Every partition knows them, so any one that answers will do."""
    partition = min(store.partitions, key=lambda partition: partition.fault is not None)
    return {
        name.decode(): msgspec.structs.replace(msgspec.json.decode(offer, type=Offer), served=bool(served))
        for name, offer, served in await partition.run("upstreams")
    }


async def is_in_channel(store: Store, tenant: str, channel: str, task_id: str) -> bool:
    topic: bytes | None = await store.partition_of(task_id).run("channel_of", task_id)
    return topic == topic_of(tenant, channel).encode()
