"""The scripts that count submits against quotas, and read and erase usage. lua/lib/quota.lua has the keys."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

import msgspec

from tokentee.usage import DailyUsage, Spender
from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import Argument, ScriptCall, flag, unchanged
from tokentee_core.store.records import Charge, Refusal
from tokentee_core.store.topics import user_topic


def refusal_in(row: Any) -> Refusal | None:
    return Refusal(row[0].decode(), row[1].decode(), row[2]) if row else None


def admit(charges: Iterable[tuple[str, Charge]], *, takes_back: bool = False) -> ScriptCall[list[Refusal | None]]:
    """Each charge comes with its taskId."""
    words: list[Argument] = [flag(takes_back)]
    for task_id, charge in charges:
        words += task_id, to_json(charge)
    return ScriptCall("admit", words, lambda rows: list(map(refusal_in, rows)))


def read_usage(account: str, days: int) -> ScriptCall[list[DailyUsage]]:
    return ScriptCall("read_usage", (account, days), lambda rows: [each for row in rows for each in _usage_in(*row)])


def _usage_in(day_number: int, fields: list[bytes]) -> list[DailyUsage]:
    by_upstream: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for field, value in zip(fields[::2], fields[1::2], strict=True):
        upstream, _, name = field.decode().rpartition(":")
        if upstream:
            by_upstream[upstream][name] = value.decode()
    day = _date_of(day_number)
    rows = [counts | {"day": day, "upstream": upstream} for upstream, counts in sorted(by_upstream.items())]
    return msgspec.convert(rows, list[DailyUsage], strict=False)


def _date_of(day_number: int) -> str:
    return (date(1970, 1, 1) + timedelta(day_number)).isoformat()


def rank_spenders(tenant: str, days_ago: int, count: int) -> ScriptCall[dict[bytes, int]]:
    def decode(reply: list[bytes]) -> dict[bytes, int]:
        return dict(zip(reply[::2], map(int, reply[1::2]), strict=True))

    return ScriptCall("rank_spenders", (tenant, days_ago, count), decode)


def read_spenders(tenant: str, days: int, users: Iterable[bytes]) -> ScriptCall[list[Spender]]:
    def decode(reply: Any) -> list[Spender]:
        today, rows = reply
        return [
            Spender(user.decode(), sum(tokens), {_date_of(today - ago): n for ago, n in enumerate(tokens) if n})
            for user, tokens in rows
        ]

    return ScriptCall("read_spenders", (tenant, days, *users), decode)


def erase_account(tenant: str, user: str, most_days: int) -> ScriptCall[None]:
    return ScriptCall("erase_account", (user_topic(tenant, user), most_days, tenant, user), unchanged)
