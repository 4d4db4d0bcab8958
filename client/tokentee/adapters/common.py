"""What the adapters share."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from tokentee.events import APPROVAL, Data, Event, Usage
from tokentee.published import Published, UsageSoFar, plain
from tokentee.usage import usage_of

Item = str | Event | Published
OnResult = Callable[[Any], object] | None

BYTES_PER_TOKEN, LONGEST_PROMPT = 4, 1 << 20


def usage_at_start(prompt: Any) -> UsageSoFar:
    """With this, the gateway estimates the output of a call that is stopped before it has reported any usage."""
    sent = min(len(str(prompt or "")), LONGEST_PROMPT) // BYTES_PER_TOKEN
    return UsageSoFar(Usage(sent, 0, sent, estimated=True))


def usage_so_far(counts: Iterable[int | None], model: str | None) -> UsageSoFar:
    """`counts` are the input, output, reasoning, cached and cache-writing tokens."""
    sent, received, reasoning, cached, written = (count or 0 for count in counts)
    return UsageSoFar(usage_of(sent, received, reasoning, cached, written), model[:256] if model else None)


class Tally:
    """Adds up the usage of a run's calls."""

    def __init__(self) -> None:
        self._counts = [0] * 5

    def add(self, counts: Iterable[int | None], model: str | None) -> UsageSoFar:
        self._counts = [count + (more or 0) for count, more in zip(self._counts, counts, strict=True)]
        return usage_so_far(self._counts, model)


def json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else msgspec.json.encode(plain(arguments or {})).decode()


def approval(call_id: str, name: str, arguments: Any) -> Data:
    return Data(APPROVAL, {"callId": call_id, "name": name, "arguments": json_text(arguments)})


async def hand_over(on_result: OnResult, result: Any) -> None:
    """It comes before `done`, so that a client that answers a pause at once finds the state saved."""
    if on_result and inspect.isawaitable(returned := on_result(result)):
        await returned
