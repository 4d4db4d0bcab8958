"""The scripts that count submits against quotas, and read and erase usage. lua/lib/quota.lua has the keys."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any

import msgspec

from tokentee.usage import DailyUsage
from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import ScriptCall, flag, unchanged
from tokentee_core.store.records import Charge, Refusal


def refusal_in(row: Any) -> Refusal | None:
    return Refusal(row[0].decode(), row[1].decode(), row[2]) if row else None


def admit(task_id: str, charge: Charge, *, takes_back: bool = False) -> ScriptCall[Refusal | None]:
    return ScriptCall("admit", (task_id, to_json(charge), flag(takes_back)), refusal_in)


def read_usage(account: str, days: int) -> ScriptCall[list[DailyUsage]]:
    return ScriptCall("read_usage", (account, days), lambda rows: [each for row in rows for each in _usage_in(*row)])


def _usage_in(day_number: int, fields: list[bytes]) -> list[DailyUsage]:
    by_upstream: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for field, value in zip(fields[::2], fields[1::2], strict=True):
        upstream, _, name = field.decode().rpartition(":")
        if upstream:
            by_upstream[upstream][name] = value.decode()
    day = (date(1970, 1, 1) + timedelta(day_number)).isoformat()
    rows = [counts | {"day": day, "upstream": upstream} for upstream, counts in sorted(by_upstream.items())]
    return msgspec.convert(rows, list[DailyUsage], strict=False)


def erase_account(account: str, most_days: int) -> ScriptCall[None]:
    return ScriptCall("erase_account", (account, most_days), unchanged)
