"""Checks a submit and stores it. Every route that creates a task goes through here."""

import logging
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from tokentee.errors import ApiError
from tokentee.message import OnBusy
from tokentee_core.announcement import UNANNOUNCED, Announcement
from tokentee_core.blobs import Blobs
from tokentee_core.config.overrides import override, override_params
from tokentee_core.config.upstream import SEGMENT, Upstream
from tokentee_core.entries import to_json
from tokentee_core.errors import invalid
from tokentee_core.passthrough import Call
from tokentee_core.store.records import Receipt, Submission
from tokentee_core.store.submit import submit as store_task
from tokentee_gateway import metrics
from tokentee_gateway.routing.context import Context, checked_name
from tokentee_gateway.routing.reservation import most_output

log = logging.getLogger(__name__)

MOST_METADATA_BYTES = 1 << 16
"""Every viewer gets it, and again in every snapshot."""

LOOK_UPS_OF = "/"
"""It starts the name of a channel that no caller can name, in which a token's look-ups count against its limits."""

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


PUBLISHED_BY = "publisher"
"""What a published task has for its upstream."""

LONGEST_USER = 256
User = Annotated[str, Meta(min_length=1, max_length=LONGEST_USER)]


class NewTask(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    request: dict[str, Any] | None = None
    publish: bool = False
    start_within: Annotated[float, Meta(gt=0, le=86400)] | None = None
    user: User | None = None
    msg_id: str | None = None
    step: Annotated[int, Meta(ge=0, le=9999)] = 0
    channel: str | None = None
    upstream: str = "default"
    params: dict[str, str] = {}
    metadata: Any = None
    cancel_if_unwatched_for: Annotated[float, Meta(gt=0, le=86400)] | None = None
    on_busy: OnBusy = "parallel"


async def require_upstream(context: Context, upstream: str) -> Announcement | None:
    """Raises unless the caller may submit to it. Returns None for `default` while no worker has announced it."""
    context.access.require_upstream(upstream)
    announced = await context.upstreams.get(upstream)
    if (
        announced is None
        and upstream != "default"
        and not (announced := (await context.upstreams.settled()).get(upstream))
    ):
        message = f"No worker has announced an upstream named {upstream[:64]!r}. Add it to a worker's tokentee.toml."
        raise ApiError(422, "unknown_upstream", message)
    if announced and announced.contested:
        _require_own(context.settings.upstreams.get(upstream), announced)
    return announced


def _require_own(own: Upstream | None, announced: Announcement) -> None:
    """A gateway that shares its settings with the worker that stands by must not feed the other deployment."""
    if own and own.url and own.fingerprint not in ("", announced.fingerprint):
        message = (
            f"The workers that serve the upstream {own.name!r} have another url or kind for it than this gateway. "
            "Give each deployment on this Redis its own redis_prefix."
        )
        raise ApiError(503, "upstream_contested", message, 5)


async def submit(
    context: Context, new: NewTask, *, will_read: bool = True, can_resume: bool = False, call: Call | None = None
) -> Receipt:
    """`will_read` says that the response carries the answer, which a token then needs the read scope for.

    `new` gains what the caller's credential says of it.
    """
    access = context.access
    new.channel, new.user = access.channel if new.channel is None else new.channel, access.user(new.user)
    for field, name in (("msgId", new.msg_id), ("channel", new.channel)):
        if name is not None:
            checked_name(field, name)
    access.require_channel("publish" if new.publish else "submit", new.channel)
    if new.on_busy == "interrupt":
        access.require_scope("cancel")
    if will_read:
        access.require_scope("read")
        context.hub.require_room(access, can_resume=can_resume)
    if new.metadata is not None and len(to_json(new.metadata)) > MOST_METADATA_BYTES:
        raise ApiError(413, "metadata_too_large", f"metadata is larger than {MOST_METADATA_BYTES} bytes as JSON.")
    is_look_up = call is not None and call.route.role != "generate"
    if is_look_up and new.channel:
        new.channel = LOOK_UPS_OF + new.channel
    request, params = _check_published(new) if new.publish else await _check_request(context, new, call)
    traceparent = context.request.headers.get("traceparent", "")
    submission = Submission(
        tenant=context.access.tenant,
        request=request,
        blobs=context.blobs,
        upstream=new.upstream,
        msg_id=new.msg_id,
        step=new.step,
        channel=new.channel,
        params=params,
        metadata=new.metadata,
        cancel_if_unwatched_for=new.cancel_if_unwatched_for,
        traceparent=traceparent if _TRACEPARENT.fullmatch(traceparent) else None,
        token_channel=access.channel,
        limits=access.limits,
        system=access.system,
        most_output=lambda: 0 if is_look_up else most_output(access, context.upstreams.known(new.upstream), request),
        on_busy=new.on_busy,
        call=call,
        user=new.user,
        publish=new.publish,
        start_within=new.start_within,
    )
    context.blobs = Blobs()  # A stream keeps its context for as long as it lasts.
    receipt = await store_task(context.store, submission)
    if receipt.is_new:
        metrics.SUBMITS.labels(context.access.tenant, new.upstream).inc()
        ids = {"taskId": receipt.task_id, "msgId": new.msg_id or receipt.task_id}
        log.debug("task submitted", extra={"fields": ids | {"tenant": context.access.tenant, "upstream": new.upstream}})
    return receipt


def _check_published(new: NewTask) -> tuple[dict[str, Any], dict[str, str]]:
    if new.request is not None or new.params or new.upstream != "default":
        raise invalid("A published task calls no upstream. Leave out request, upstream and params.")
    new.upstream = PUBLISHED_BY
    return {}, {}


async def _check_request(context: Context, new: NewTask, call: Call | None) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the request and the params, with the token's overrides."""
    if new.request is None or new.start_within:
        raise invalid('A task needs `request`, or else "publish": true, which alone may have startWithin.')
    overrides = context.access.overrides
    request = override(new.request, call.route.adapt(overrides) if call else overrides)
    params = new.params and override_params(new.params, overrides)
    announced = await require_upstream(context, new.upstream)
    _check_params(params, announced)
    if not call and (announced or UNANNOUNCED).asks_for_several_answers(request):
        raise invalid("A task has one answer. Leave out the number of choices, and submit a task for each.")
    return request, params


def _check_params(params: dict[str, str], announced: Announcement | None) -> None:
    if announced and params.keys() != set(announced.params):
        raise invalid(f"params must hold exactly the placeholders in this upstream's URL: {announced.params}.")
    for name, value in params.items():
        if not SEGMENT.fullmatch(value):
            raise invalid(f"params.{name[:64]} must be one path segment: letters, digits and . _ : @ ~ -")
