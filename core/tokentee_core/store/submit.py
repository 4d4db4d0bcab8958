"""Stores a new task, if the limits, the quotas and its channel allow."""

import hashlib
import math
from functools import partial

import msgspec

from tokentee.errors import ApiError
from tokentee_core.blobs import in_parts
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.store.codec import submitting
from tokentee_core.store.codec.submitting import Placement
from tokentee_core.store.membership import Store
from tokentee_core.store.quotas import admit_and_submit, charge_for
from tokentee_core.store.records import About, Charge, Receipt, Refusal, Submission, SubmitOutcome
from tokentee_core.store.topics import new_task_id, topic_of

DIGESTED_AT_ONCE = 1 << 20


async def submit(store: Store, new: Submission) -> Receipt:
    """Raises ApiError for a refusal."""
    topics = {"channel": topic_of(new.tenant, new.channel)} if new.channel else {}
    if new.msg_id:
        topics["bubble"] = topic_of(new.tenant, new.channel, new.msg_id)
    task_id = new_task_id(topics.get("channel") or topics.get("bubble"))
    if new.channel and not new.msg_id:
        topics["bubble"] = topic_of(new.tenant, new.channel, task_id)
    about = About(new.msg_id or task_id, new.step, new.channel, new.upstream, new.user)
    digest = await _digest(new) if new.msg_id else None
    encoded = submitting.encode_job(new, about)
    await yield_after_bulk(len(encoded))
    job, charge = new.blobs.put_back(encoded), charge_for(store, new, encoded)
    placement = Placement(task_id, about, topics, digest, sum(map(len, job)), charge)
    while (receipt := await _try(store, new, placement, job)).outcome is SubmitOutcome.INTERRUPTING:
        pass
    if receipt.refusal and receipt.refusal.cause == "budget_reserved":
        await store.forward_updates()  # Some of what is reserved may belong to tasks that have just ended.
        receipt = await _try(store, new, placement, job)
    if error := _error_for(receipt):
        raise error
    return receipt


async def _try(store: Store, new: Submission, placement: Placement, job: list[bytes]) -> Receipt:
    task_id, partition = placement.task_id, store.partition_of(placement.task_id)

    async def run(quota: Charge | Refusal | None) -> Receipt:
        call = submitting.submit(new, placement, quota, store.settings, store.bytes_per_tenant)
        receipt = await partition.durably(partial(partition.run_with_job, new.tenant, task_id, job, call))
        if receipt.is_new:
            partition.replication.repair_if_lost(partial(partition.run, submitting.as_lost(call)))
        return receipt

    if placement.charge and (admitter := store.admitter_of(new.tenant)).home is not partition:
        return await admit_and_submit(admitter, task_id, placement.charge, run)
    return await run(placement.charge)


async def _digest(new: Submission) -> str:
    # Keys are sorted only for the digest, because models heed the order of a schema's properties.
    call = [new.call.path, new.call.caller] if new.call else ["published"] * new.publish
    system = [{"system": new.system}] if new.system else []
    canonical = msgspec.json.encode([new.upstream, new.params, new.request, *call, *system], order="sorted")
    await yield_after_bulk(len(canonical))
    digest = hashlib.sha256()
    for part in in_parts(new.blobs.put_back(canonical), DIGESTED_AT_ONCE):
        digest.update(part)
        await yield_after_bulk(len(part))
    return digest.hexdigest()[:32]


def _error_for(receipt: Receipt) -> ApiError | None:
    if receipt.refusal:
        return _over_quota(receipt.refusal)
    match receipt.outcome:
        case SubmitOutcome.CONFLICT:
            message = "This msgId and step were submitted with another request. Use a new msgId or step."
            return ApiError(409, "conflict", message)
        case SubmitOutcome.CHANNEL_BUSY:
            return ApiError(409, "channel_busy", "This channel is answering another message. Wait for it, or stop it.")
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


def _over_quota(refusal: Refusal) -> ApiError:
    whose, wait = refusal.whose, math.ceil(refusal.wait_millis / 1000)
    of_token = ", or the token's limits" if whose == "user" else ""
    if refusal.cause == "rate_limited":
        message = f"This {whose} has made too many requests in a minute ({whose}_requests_per_minute{of_token})."
        return ApiError(429, "rate_limited", message, wait)
    setting = f"({whose}_tokens_per_day{of_token})"
    if refusal.cause == "budget_spent":
        message = f"This {whose} has used up today's tokens {setting}. The day ends at midnight UTC."
    else:
        message = f"This {whose}'s unfinished answers may use up today's tokens {setting}. Wait for one to end."
    return ApiError(429, "budget_exceeded", message, wait)
