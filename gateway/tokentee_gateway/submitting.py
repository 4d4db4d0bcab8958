"""Checks a submit and stores it. Every route that creates a task goes through here."""

import logging
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from tokentee.entries import to_json
from tokentee.errors import ApiError, invalid
from tokentee.overrides import fold, override, override_params
from tokentee.store import tasks
from tokentee.upstream import SEGMENT, Offer
from tokentee_gateway import metrics
from tokentee_gateway.http import Call, checked_name

log = logging.getLogger(__name__)

MOST_METADATA_BYTES = 1 << 16
"""Every viewer gets it, and again in every snapshot."""

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class NewTask(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    request: dict[str, Any]
    msg_id: str | None = None
    step: Annotated[int, Meta(ge=0, le=9999)] = 0
    channel: str | None = None
    upstream: str = "default"
    params: dict[str, str] = {}
    metadata: Any = None
    cancel_if_unwatched_for: Annotated[float, Meta(gt=0, le=86400)] | None = None


async def offer_of(call: Call, upstream: str) -> Offer | None:
    """None for `default` while no worker has announced it."""
    if (allowed := call.access.upstreams) is not None and upstream not in allowed:
        raise ApiError(403, "forbidden", f"This token may use only these upstreams: {allowed}.")
    offer = await call.hub.offers.get(upstream)
    if offer is None and upstream != "default":
        message = f"No worker has announced an upstream named {upstream[:64]!r}. Add it to a worker's tokentee.toml."
        raise ApiError(422, "unknown_upstream", message)
    return offer


async def submit(call: Call, new: NewTask, *, will_read: bool = True) -> tuple[tasks.Submission, tasks.Receipt]:
    """`will_read` says that the response carries the answer, which a token then needs the read scope for."""
    for field, name in (("msgId", new.msg_id), ("channel", new.channel)):
        if name is not None:
            checked_name(field, name)
    call.access.require_channel("submit", new.channel)
    if will_read:
        call.access.require_scope("read")
        call.hub.room_for(call.access)
    if new.metadata is not None and len(to_json(new.metadata)) > MOST_METADATA_BYTES:
        raise ApiError(413, "metadata_too_large", f"metadata is larger than {MOST_METADATA_BYTES} bytes as JSON.")
    request = override(new.request, call.access.overrides)
    params = new.params and override_params(new.params, call.access.overrides)
    offer = await offer_of(call, new.upstream)
    _check_params(params, offer)
    if not offer or offer.kind != "sse":
        _check_one_choice(request)
    traceparent = call.request.headers.get("traceparent", "")
    submission = tasks.Submission(
        tenant=call.access.tenant,
        request=request,
        upstream=new.upstream,
        msg_id=new.msg_id,
        step=new.step,
        channel=new.channel,
        params=params,
        metadata=new.metadata,
        cancel_if_unwatched_for=new.cancel_if_unwatched_for,
        traceparent=traceparent if _TRACEPARENT.fullmatch(traceparent) else None,
        by_token=call.access.token is not None,
    )
    receipt = await tasks.submit(call.store, submission)
    if receipt.is_new:
        metrics.SUBMITS.labels(call.access.tenant, new.upstream).inc()
        ids = {"taskId": receipt.task_id, "msgId": new.msg_id or receipt.task_id}
        log.debug("task submitted", extra={"fields": ids | {"tenant": call.access.tenant, "upstream": new.upstream}})
    return submission, receipt


def _check_params(params: dict[str, str], offer: Offer | None) -> None:
    if offer and params.keys() != set(offer.params):
        raise invalid(f"params must hold exactly the placeholders in this upstream's URL: {offer.params}.")
    for name, value in params.items():
        if not SEGMENT.fullmatch(value):
            raise invalid(f"params.{name[:64]} must be one path segment: letters, digits and . _ : @ ~ -")


def _check_one_choice(request: dict[str, Any]) -> None:
    counts = []
    for name, value in request.items():
        if (folded := fold(name)) == "n":
            counts.append(value)
        elif folded in ("generationconfig", "extrabody") and isinstance(value, dict):
            counts += [value[key] for key in value if fold(key) in ("candidatecount", "n")]
    if any(count not in (None, 1) for count in counts):
        raise invalid("A task has one answer. Leave out n or candidateCount, and submit a task for each choice.")
