"""What a gateway does to tasks: submit, cancel, erase and list."""

import hashlib
from functools import partial

import msgspec

from tokentee.errors import ApiError
from tokentee_core.blobs import in_parts
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.errors import task_not_found
from tokentee_core.store.codec import reading, submitting
from tokentee_core.store.codec.submitting import Placement
from tokentee_core.store.lease import CANCELS
from tokentee_core.store.membership import Store
from tokentee_core.store.records import About, LatestTask, Receipt, SizedTask, Submission, SubmitOutcome
from tokentee_core.store.topics import new_task_id, topic_of

BUBBLE_STAYS_STOPPED = 600
LISTED_AT_ONCE = 500
DIGESTED_AT_ONCE = 1 << 20


def _refusal(outcome: SubmitOutcome) -> ApiError | None:
    match outcome:
        case SubmitOutcome.CONFLICT:
            message = "This msgId and step were submitted with another request. Use a new msgId or step."
            return ApiError(409, "conflict", message)
        case SubmitOutcome.TENANT_FULL:
            message = "This tenant has too many unfinished tasks (max_unfinished_per_tenant)."
            return ApiError(429, "too_many_tasks", message, 5)
        case SubmitOutcome.CHANNEL_FULL:
            message = "This channel has too many unfinished tasks (max_unfinished_per_token)."
            return ApiError(429, "too_many_tasks", message, 5)
        case SubmitOutcome.QUEUE_FULL:
            return ApiError(503, "queue_full", "The queue is full (max_queue). Try again shortly, or add workers.", 5)
        case SubmitOutcome.TENANT_STORAGE_FULL:
            return _storage_full("tenant", "max_stored_bytes_per_tenant")
        case SubmitOutcome.CHANNEL_STORAGE_FULL:
            return _storage_full("channel", "max_stored_bytes_per_token")
        case SubmitOutcome.BROKEN:
            return ApiError(500, "internal_error", "Redis could not store this task. The gateway's log has the cause.")
        case SubmitOutcome.JOB_LOST:
            return ApiError(503, "redis_unavailable", "Redis lost the request as it was being stored. Try again.", 1)
    return None


def _storage_full(who: str, setting: str) -> ApiError:
    message = (
        f"This {who}'s tasks take up too much of Redis ({setting}). Room comes free as they expire or are deleted."
    )
    return ApiError(429, "storage_full", message, 60)


async def _digest(new: Submission) -> str:
    # Keys are sorted only for the digest, because models heed the order of a schema's properties.
    call = [new.call.path, new.call.caller] if new.call else ["published"] * new.publish
    canonical = msgspec.json.encode([new.upstream, new.params, new.request, *call], order="sorted")
    await yield_after_bulk(len(canonical))
    digest = hashlib.sha256()
    for part in in_parts(new.blobs.put_back(canonical), DIGESTED_AT_ONCE):
        digest.update(part)
        await yield_after_bulk(len(part))
    return digest.hexdigest()[:32]


async def submit(store: Store, new: Submission) -> Receipt:
    topics = {"channel": topic_of(new.tenant, new.channel)} if new.channel else {}
    if new.msg_id:
        topics["bubble"] = topic_of(new.tenant, new.channel, new.msg_id)
    task_id = new_task_id(topics.get("channel") or topics.get("bubble"))
    if new.channel and not new.msg_id:
        topics["bubble"] = topic_of(new.tenant, new.channel, task_id)
    about = About(new.msg_id or task_id, new.step, new.channel, new.upstream, new.user)
    digest = await _digest(new) if new.msg_id else None
    job = submitting.encode_job(new, about)
    await yield_after_bulk(max(map(len, job)))
    job_size = sum(map(len, job))
    partition, placement = store.partition_of(task_id), Placement(task_id, about, topics, digest, job_size)
    call = submitting.submit(new, placement, store.settings, store.bytes_per_tenant)
    receipt = await partition.durably(partial(partition.run_with_job, new.tenant, task_id, job, call))
    if refusal := _refusal(receipt.outcome):
        raise refusal
    if receipt.is_new:
        partition.replication.repair_if_lost(partial(partition.run, submitting.as_lost(call)))
    return receipt


async def cancel(store: Store, tenant: str, task_id: str) -> None:
    _count_cancel(await store.partition_of(task_id).run_durably(submitting.cancel(tenant, task_id)))


async def erase(store: Store, tenant: str, task_id: str) -> None:
    _count_cancel(await store.partition_of(task_id).run_durably(submitting.erase(tenant, task_id)))


def _count_cancel(cancelled: int | None) -> None:
    if cancelled is None:
        raise task_not_found()
    CANCELS.labels("request").inc(cancelled)


async def cancel_bubble(
    store: Store, tenant: str, channel: str, msg_id: str, *, by_token: bool = False
) -> list[SizedTask]:
    """Returns the bubble's tasks, by step."""
    settings, bubble = store.settings, topic_of(tenant, channel, msg_id)
    limits = {f"tenant:{tenant}": settings.max_early_cancels_per_tenant}
    if by_token:
        limits[topic_of(tenant, channel)] = settings.max_early_cancels_per_token
    remember_for = min(BUBBLE_STAYS_STOPPED, settings.task_retention)
    steps: dict[int, SizedTask] = {}
    cursor: bytes | None = b""
    while cursor is not None:
        call = submitting.cancel_bubble(bubble, cursor, remember_for, limits)
        page = await store.partition_of(bubble).run_durably(call)
        if page is None:
            message = "Too many cancels named a msgId that has no task (max_early_cancels_per_tenant or _per_token)."
            raise ApiError(429, "too_many_cancels", message, 60)
        _count_cancel(page.cancelled)
        steps |= page.steps
        cursor = page.cursor
    return [steps[step] for step in sorted(steps)]


async def list_channel(
    store: Store, tenant: str, channel: str, after: str = "", count: int = 100, *, unfinished: bool = False
) -> list[SizedTask]:
    """Returns the oldest first."""
    topic = topic_of(tenant, channel)
    return await store.partition_of(topic).run(reading.list_channel(topic, after, count, unfinished))


async def unfinished_in_channel(store: Store, tenant: str, channel: str) -> list[str]:
    """Returns taskIds, oldest first."""
    found: list[str] = []
    while True:
        page = await list_channel(store, tenant, channel, found[-1] if found else "", LISTED_AT_ONCE, unfinished=True)
        found += (task.task_id for task in page)
        if len(page) < LISTED_AT_ONCE:
            return found


async def latest_in_channel(store: Store, tenant: str, channel: str) -> tuple[int, list[LatestTask]]:
    """Returns the time as an event id, and the latest tasks and unfinished tasks, newest first."""
    topic = topic_of(tenant, channel)
    return await store.partition_of(topic).run(reading.list_latest(topic))


async def mark_delivered(store: Store, task_id: str) -> None:
    await store.partition_of(task_id).run(reading.mark_delivered(task_id))


async def is_in_channel(store: Store, tenant: str, channel: str, task_id: str) -> bool:
    return await store.partition_of(task_id).run(reading.channel_of(task_id)) == topic_of(tenant, channel)
