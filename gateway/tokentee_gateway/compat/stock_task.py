"""Makes a task of a stock client's request. Headers say what the client's body has no field for."""

import hashlib
from typing import Any, get_args
from urllib.parse import unquote_to_bytes

import msgspec

from tokentee.message import OnBusy
from tokentee.transport.frames import CALL_HEADER
from tokentee_core.announcement import Announcement
from tokentee_core.errors import invalid
from tokentee_gateway.auth.access import Access
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import parameter
from tokentee_gateway.routing.submit import LONGEST_USER, NewTask

TASK_HEADERS = (
    parameter("header", "X-Upstream", "The upstream's name."),
    parameter("header", "X-Msg-Id", "The task's msgId."),
    parameter("header", "X-User", "The task's user. It needs an API key."),
    parameter("header", "X-On-Busy", "What to do if the channel is answering.", enum=get_args(OnBusy)),
    parameter("header", "X-Step", "The task's step.", type="integer", minimum=0, maximum=9999),
    parameter("header", "X-Cancel-If-Unwatched-For", "In seconds; 0 for never.", type="number", minimum=0),
)
UNNAMED_RUNS_ON_FOR = 10
"""A call that nobody can come back to is cancelled as its caller hangs up. This covers a gateway that dies."""


def caller_of(access: Access) -> str:
    if access.claims is None:
        return "key"
    forced = [access.overrides, access.system] if access.system else access.overrides
    return hashlib.sha256(msgspec.json.encode(forced, order="sorted")).hexdigest()[:16]


def is_named(context: Context) -> bool:
    names = ("x-msg-id", "x-channel", CALL_HEADER, "x-cancel-if-unwatched-for")
    return any(name in context.request.headers for name in names)


def stock_task(
    context: Context,
    request: dict[str, Any],
    upstream: str,
    announced: Announcement | None,
    channel: str | None,
    msg_id: str | None = None,
    step: int = 0,
) -> NewTask:
    """Headers replace `msg_id` and `step`. The task's metadata names the model."""
    grace, model = context.settings.stock_cancel_if_unwatched_for, request.get("model")
    grace = grace if channel or is_named(context) else min(grace, UNNAMED_RUNS_ON_FOR)
    return NewTask(
        request=request,
        upstream=upstream,
        channel=channel,
        user=user_named(context),
        on_busy=_on_busy(context),
        msg_id=text_header(context, "X-Msg-Id") or msg_id or text_header(context, CALL_HEADER),
        step=int(_number(context, "X-Step", int, 9999, step)),
        metadata={"model": (isinstance(model, str) and model[:256]) or (announced and announced.model) or upstream},
        cancel_if_unwatched_for=_number(context, "X-Cancel-If-Unwatched-For", float, 86400, grace) or None,
    )


def user_named(context: Context) -> str | None:
    if len(user := text_header(context, "X-User") or "") > LONGEST_USER:
        raise invalid(f"X-User must have at most {LONGEST_USER} characters.")
    return user or None


def _on_busy(context: Context) -> OnBusy:
    try:
        on_busy: OnBusy = msgspec.convert(context.request.headers.get("x-on-busy", "parallel"), OnBusy)
    except msgspec.ValidationError:
        raise invalid(f"X-On-Busy must be one of {', '.join(get_args(OnBusy))}.") from None
    return on_busy


def text_header(context: Context, name: str) -> str | None:
    """It is percent-encoded as in a URL, since clients put nothing but ASCII in a header."""
    try:
        return unquote_to_bytes(context.request.headers.get(name, "").encode("latin-1")).decode() or None
    except UnicodeError:
        raise invalid(f"{name} must be UTF-8, percent-encoded as by encodeURIComponent.") from None


def _number(context: Context, name: str, kind: type[float], most: int, default: float) -> float:
    try:
        number = msgspec.convert(context.request.headers.get(name, default), kind, strict=False)
    except msgspec.ValidationError:
        number = -1
    if not 0 <= number <= most:
        raise invalid(f"{name} must be a {'whole ' if kind is int else ''}number from 0 to {most}.")
    return number
