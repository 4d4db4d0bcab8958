"""What the log and the metrics are told of a task. An upstream's message may quote the prompt, so it is left out."""

import logging
from contextlib import suppress

import msgspec
from prometheus_client import Counter

from tokentee.events import Done
from tokentee_core.store.records import About
from tokentee_core.usage import count_tokens

log = logging.getLogger(__name__)

_CANCELS = Counter("tokentee_cancels", "Tasks cancelled", ["cause"])


def task_fields(task_id: str, tenant: str, about: About, traceparent: str | None) -> dict[str, object]:
    ids = {"taskId": task_id, "msgId": about.msg_id, "tenant": tenant, "upstream": about.upstream}
    return ids | _given(channel=about.channel, user=about.user, traceId=traceparent and traceparent.split("-")[1])


def log_ending(fields: dict[str, object], done: Done) -> None:
    """The process that ends a task calls this, so that each is logged and counted once."""
    if done.usage:
        count_tokens(str(fields["tenant"]), str(fields["upstream"]), done.usage.total_tokens, done.usage.output_tokens)
    if done.cancel_reason:
        _CANCELS.labels(done.cancel_reason).inc()
    if error := done.error:
        log.warning("task failed", extra={"fields": fields | _given(code=error.code, upstreamStatus=error.status)})
    else:
        log.info("task %s", done.status, extra={"fields": fields | _given(reason=done.cancel_reason)})


def log_aborted(task_id: bytes, tenant: bytes, about: bytes, traceparent: bytes | None, done: bytes) -> None:
    """For a task that a script has ended without a worker. One that is unreadable has been logged as a fault."""
    with suppress(msgspec.DecodeError, UnicodeError):
        known = msgspec.json.decode(about, type=About), traceparent.decode() if traceparent else None
        log_ending(task_fields(task_id.decode(), tenant.decode(), *known), msgspec.json.decode(done, type=Done))


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
