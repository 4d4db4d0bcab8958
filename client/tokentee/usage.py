"""The limits on a user's usage, and usage as the API adds it up."""

from typing import Annotated

from msgspec import Meta, Struct

from tokentee.events import Usage


class Limits(Struct, rename="camel", omit_defaults=True, frozen=True, forbid_unknown_fields=True):
    """Each replaces the gateway's setting for users. A misspelt name is refused, since it would limit nothing."""

    requests_per_minute: Annotated[int, Meta(ge=0, le=10**12)] | None = None
    tokens_per_day: Annotated[int, Meta(ge=0, le=10**12)] | None = None


class DailyUsage(Struct, rename="camel", omit_defaults=True):
    """Of the tasks that ended on one day in UTC, and that one upstream answered."""

    day: str
    upstream: str
    requests: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float | None = None


class Spender(Struct, rename="camel"):
    user: str
    total_tokens: int
    by_day: dict[str, int]


class UsageByUser(Struct):
    users: list[Spender]


class UsageByDay(Struct):
    usage: list[DailyUsage]


def usage_of(
    sent: int, received: int, reasoning: int = 0, cached: int = 0, written: int = 0, cost: float | None = None
) -> Usage:
    return Usage(sent, received, sent + received, reasoning or None, cached or None, written or None, cost)
