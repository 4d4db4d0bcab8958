"""Makes a task of a stock client's Chat Completions request. Headers say what the client's body has no field for."""

from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from tokentee.errors import ApiError, invalid
from tokentee.upstream import Offer
from tokentee_gateway.http import Call
from tokentee_gateway.submitting import NewTask, offer_of

_UNSERVED = {
    "logprobs": "log probabilities",
    "top_logprobs": "log probabilities",
    "prompt_logprobs": "log probabilities",
    "return_token_ids": "token ids",
    "audio": "audio",
    "moderation": "moderation results",
    "functions": "calls in the deprecated form; use tools",
    "function_call": "calls in the deprecated form; use tool_choice",
}
"""Options that ask for something that no event carries."""


async def usable_offers(call: Call) -> dict[str, Offer]:
    """The upstreams that this caller can choose by model, `default` first."""
    offers, allowed = await call.hub.offers.all(), call.access.upstreams
    return {
        name: offers[name]
        for name in sorted(offers, key=lambda name: (name != "default", name))
        if offers[name].kind == "openai" and not offers[name].params and (allowed is None or name in allowed)
    }


def in_service(offers: dict[str, Offer]) -> dict[str, Offer]:
    """An upstream that was renamed or removed must not go on drawing its model's calls."""
    return {name: offer for name, offer in offers.items() if offer.served} or offers


async def new_task(
    call: Call, request: dict[str, Any], channel: str | None, msg_id: str | None = None, step: int = 0
) -> NewTask:
    """Headers replace `msg_id` and `step`. The task's metadata names the model."""
    _refuse_unserved(request)
    model = request.pop("model", None)
    if not isinstance(model, str | None):
        raise invalid("model must be text.")
    upstream, model = await _choose(call, model)
    offer = await offer_of(call, upstream)
    if offer and offer.kind != "openai":
        raise invalid(
            f"The upstream {upstream!r} is of kind {offer.kind}, and this route writes requests for kind openai. "
            "Submit to /v1/tasks, and read the events with ?format=openai or ?format=ai-sdk."
        )
    grace = _number(call, "X-Cancel-If-Unwatched-For", float, 86400, call.settings.stock_cancel_if_unwatched_for)
    return NewTask(
        request=({"model": model} if model else {}) | request,
        upstream=upstream,
        channel=channel,
        msg_id=text_header(call, "X-Msg-Id") or msg_id,
        step=int(_number(call, "X-Step", int, 9999, step)),
        metadata={"model": model or (offer and offer.model) or upstream},
        cancel_if_unwatched_for=grace or None,
    )


def text_header(call: Call, name: str) -> str | None:
    """Percent-encoded as in a URL, since clients put nothing but ASCII in a header."""
    try:
        return unquote_to_bytes(call.request.headers.get(name, "").encode("latin-1")).decode() or None
    except UnicodeError:
        raise invalid(f"{name} must be UTF-8, percent-encoded as by encodeURIComponent.") from None


def _number(call: Call, name: str, kind: type[float], most: int, default: float) -> float:
    try:
        number = msgspec.convert(call.request.headers.get(name, default), kind, strict=False)
    except msgspec.ValidationError:
        number = -1
    if not 0 <= number <= most:
        raise invalid(f"{name} must be a {'whole ' if kind is int else ''}number from 0 to {most}.")
    return number


async def _choose(call: Call, model: str | None) -> tuple[str, str | None]:
    """The upstream, and the model to ask it for. None leaves that to its configuration."""
    if named := call.request.headers.get("x-upstream"):
        return named, model
    if not model:
        return "default", None
    offers = await usable_offers(call)
    if model in offers:
        return model, None if offers[model].model else model
    if configured := [name for name, offer in in_service(offers).items() if offer.model == model]:
        return configured[0], model
    prefix, _, rest = model.partition("/")
    return (prefix, rest) if rest and prefix in offers else ("default", model)


def _refuse_unserved(request: dict[str, Any]) -> None:
    asked = [(name, result) for name, result in _UNSERVED.items() if request.get(name)]
    if request.get("modalities") not in (None, [], ["text"]):
        asked.append(("modalities", "anything but text"))
    tools = request.get("tools")
    if isinstance(tools, list) and any(isinstance(tool, dict) and tool.get("type") == "custom" for tool in tools):
        asked.append(("tools", "calls of custom tools; use function tools"))
    if asked:
        raise unserved(*asked[0])


def unserved(option: str, result: str) -> ApiError:
    return ApiError(422, "unsupported_option", f"Leave out {option}: tokentee does not pass on {result}.")
