"""A call of a script, and the forms that its arguments take."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tokentee_core.store.records import (
    SizedTask,
)

Argument = bytes | str | int


class ScriptCall[T](NamedTuple):
    script: str
    arguments: Sequence[Argument]
    decode: Callable[[Any], T]


def millis(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def flag(value: bool) -> str:
    return "1" if value else ""


def unchanged(reply: Any) -> Any:
    return reply


def strings(reply: list[bytes]) -> list[str]:
    return [item.decode() for item in reply]


def sized_task(task_id: bytes, size: int) -> SizedTask:
    return SizedTask(task_id.decode(), size)
