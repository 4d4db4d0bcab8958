"""The scripts that carry updates from one partition to another. lua/lib/updates.lua says what those are."""

from collections.abc import Iterable
from typing import NamedTuple

from tokentee_core.store.codec.script import ScriptCall, millis, unchanged


class Update(NamedTuple):
    id: bytes
    to: str
    """A taskId or a home."""
    what: bytes


def take(count: int) -> ScriptCall[list[Update]]:
    return ScriptCall("take_updates", (count,), lambda rows: [Update(id, to.decode(), what) for id, to, what in rows])


def apply(source: int, usage_retention: float, updates: Iterable[Update]) -> ScriptCall[None]:
    words = [word for update in updates for word in (update.id, update.what)]
    return ScriptCall("apply_updates", (source, millis(usage_retention), *words), unchanged)


def trim(last: Update) -> ScriptCall[None]:
    return ScriptCall("trim_updates", (last.id,), unchanged)
