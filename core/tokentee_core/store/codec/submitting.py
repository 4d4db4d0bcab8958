"""The scripts that submit, cancel and erase."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from tokentee.events import Queued
from tokentee_core.config.settings import Settings
from tokentee_core.entries import pack, to_json
from tokentee_core.store.codec.quotas import refusal_in
from tokentee_core.store.codec.script import ScriptCall, flag, millis, sized_task, unchanged
from tokentee_core.store.records import (
    About,
    Charge,
    Job,
    Receipt,
    Refusal,
    SizedTask,
    Submission,
    SubmitOutcome,
)
from tokentee_core.store.topics import payer_of

LOOK_UP_STAYS = 60
"""Its gateway erases it once it is delivered. This is for one that dies first."""

BUBBLE_STAYS_STOPPED = 600

decode_job = msgspec.json.Decoder(Job).decode


def bubble_stays_stopped(settings: Settings) -> float:
    return min(BUBBLE_STAYS_STOPPED, settings.task_retention)


def encode_job(new: Submission, about: About) -> bytes:
    """It lacks the submission's blobs."""
    request: Any = new.request  # Making it a Raw first would copy megabytes once more.
    job = Job(new.tenant, about, new.metadata, new.params, new.traceparent, request, new.call, new.system)
    return msgspec.json.encode(job)


def append_job(task_id: str, start: int, part: bytes, stays: float, as_list: bool) -> ScriptCall[None]:
    return ScriptCall("append_job", (task_id, start, part, millis(stays), flag(as_list)), unchanged)


def read_job(task_id: str, number: int, length: int) -> ScriptCall[bytes]:
    return ScriptCall("read_job", (task_id, number, length), lambda reply: reply or b"")


class Placement(NamedTuple):
    """What the store has worked out about a submission."""

    task_id: str
    about: About
    topics: Mapping[str, str]
    """The task's `channel` and `bubble`, as far as it has them."""
    digest: str | None
    job_size: int
    charge: Charge | None


def submit(
    new: Submission, placement: Placement, quota: Charge | Refusal | None, settings: Settings, tenant_bytes: int
) -> ScriptCall[Receipt]:
    """`quota` is the charge that the script is to make, or the refusal that another partition has given."""
    task_id, about, topics, digest, job_size, charge = placement
    is_look_up = new.call is not None and new.call.route.role != "generate"
    retention = min(settings.task_retention, LOOK_UP_STAYS) if is_look_up else settings.task_retention
    fields = {
        "tenant": new.tenant,
        "upstream": new.upstream,
        "about": to_json(about).decode(),
        "step": new.step,
        **topics,
        "digest": digest,
        "byToken": 1 if new.token_channel and new.channel else None,
        "user" if new.user else "payer": payer_of(new.tenant, new.user, new.token_channel),
        "reserved": charge.tokens if charge and charge.tokens else None,
        "trace": new.traceparent,
        "grace": millis(new.cancel_if_unwatched_for) if new.cancel_if_unwatched_for else None,
        "keep": millis(retention),
        "keepLog": millis(min(settings.log_retention, retention)),
        "caller": new.call and new.call.caller,
        "api": new.call and new.call.route.api,
        "quiet": 1 if is_look_up else None,
        "attempts": settings.max_attempts,
        "patience": millis(settings.orphan_timeout),
        "silence": millis(settings.publisher_timeout) if new.publish else None,
    }
    starts_within = new.start_within or (settings.publisher_timeout if new.publish else settings.queue_timeout)
    limits: dict[str, object] = {
        "tenant": settings.max_unfinished_per_tenant,
        "queue": settings.max_queue,
        "queueTimeout": millis(starts_within),
        "channel": settings.max_unfinished_per_token,
        "tenantBytes": tenant_bytes,
        "channelBytes": settings.max_stored_bytes_per_token,
    }
    if quota:
        limits["charge" if isinstance(quota, Charge) else "refusal"] = quota
    if new.on_busy != "parallel":
        limits |= {"onBusy": new.on_busy, "stoppedFor": millis(bubble_stays_stopped(settings))}

    def decode(reply: list[Any]) -> Receipt:
        return Receipt(SubmitOutcome(reply[0]), reply[1].decode(), int(reply[2]), *map(refusal_in, reply[3:]))

    stored = to_json({name: str(value) for name, value in fields.items() if value is not None})
    _, queued = pack(Queued(new.step, new.metadata))
    return ScriptCall("submit", (task_id, stored, to_json(limits), to_json(about.msg_id), queued, job_size), decode)


def as_lost(submit: ScriptCall[Receipt]) -> ScriptCall[Receipt]:
    """It changes nothing if the task exists."""
    return submit._replace(arguments=(*submit.arguments[:-1], 0))


def cancel(tenant: str, task_id: str) -> ScriptCall[int | None]:
    return ScriptCall("cancel", (tenant, task_id), unchanged)


def erase(tenant: str, task_id: str) -> ScriptCall[int | None]:
    return ScriptCall("erase", (tenant, task_id), unchanged)


class CancelledSteps(NamedTuple):
    steps: dict[int, SizedTask]
    cursor: bytes | None


def cancel_bubble(
    bubble: str, cursor: bytes, remember_for: float, limits: Mapping[str, int]
) -> ScriptCall[CancelledSteps | None]:
    def decode(reply: Any) -> CancelledSteps | None:
        return reply and CancelledSteps({step: sized_task(*task) for step, *task in reply[0]}, reply[1])

    accounts = [word for account in limits.items() for word in account]
    return ScriptCall("cancel_bubble", (bubble, cursor, millis(remember_for), *accounts), decode)
