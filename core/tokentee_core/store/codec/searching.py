"""The scripts that search the indexes of tasks, fill them, and erase what they list."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tokentee.events import Status
from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import ScriptCall, unchanged


class Filter(Struct, rename="camel", omit_defaults=True):
    """`channel` and `user` are topics."""

    status: Status | None = None
    channel: str | None = None
    msg_id: str | None = None
    user: str | None = None
    upstream: str | None = None


class Matches(NamedTuple):
    created: dict[str, int]
    """By taskId."""
    looked_down_to: int
    """It is 0 if no older task can match."""


def search(tenant: str, wanted: Filter, before: int, count: int) -> ScriptCall[Matches]:
    def decode(reply: Any) -> Matches:
        return Matches({task_id.decode(): int(created) for task_id, created in reply[0]}, int(reply[1]))

    return ScriptCall("search", (tenant, to_json(wanted), before, count), decode)


def index_earlier(member: str) -> ScriptCall[Literal["more", "wait", "done"]]:
    return ScriptCall("index_earlier", (member,), lambda reply: reply.decode())


def erase_all(topic: str, upto: bytes) -> ScriptCall[bytes | None]:
    return ScriptCall("erase_all", (topic, upto), unchanged)
