"""The scripts that keep leases and sweep deadlines."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from tokentee_core.announcement import Announcement
from tokentee_core.config.settings import Settings
from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import ScriptCall, flag, millis, strings
from tokentee_core.store.records import (
    Profile,
)


class Deadlines(Enum):
    LEASES = b"leases"
    QUEUED = b"waiting"
    UNWATCHED = b"unwatched"
    PUBLISHERS = b"publishers"


class Renewal(NamedTuple):
    must_announce: bool
    overdue: list[Deadlines]
    lease_ends_soon: bool


class Swept(NamedTuple):
    tasks: int
    has_more: bool


def renew_lease(member: str, length: float, is_steady: bool) -> ScriptCall[Renewal]:
    def decode(reply: Any) -> Renewal:
        return Renewal(bool(reply[0]), list(map(Deadlines, reply[1])), bool(reply[2]))

    return ScriptCall("renew_lease", (member, millis(length), flag(is_steady)), decode)


def announce(
    worker: str, concurrency: int, upstreams: Mapping[str, Announcement], webhooks: list[str]
) -> ScriptCall[list[str]]:
    encoded = {name: to_json(announcement).decode() for name, announcement in upstreams.items()}
    return ScriptCall("announce", (worker, to_json(Profile(worker, concurrency, encoded, webhooks))), strings)


def expire_leases(settings: Settings, by_worker: bool) -> ScriptCall[Swept]:
    arguments = millis(settings.lease), millis(settings.orphan_timeout), flag(by_worker)
    return ScriptCall("expire_leases", arguments, _swept)


def expire_queued(settings: Settings) -> ScriptCall[Swept]:
    return ScriptCall("expire_queued", (millis(settings.lease),), _swept)


def cancel_unwatched(settings: Settings) -> ScriptCall[Swept]:
    return ScriptCall("cancel_unwatched", (millis(settings.lease),), _swept)


def expire_publishers(settings: Settings) -> ScriptCall[Swept]:
    return ScriptCall("expire_publishers", (millis(settings.lease),), _swept)


def _swept(reply: Any) -> Swept:
    return Swept(reply[0], bool(reply[1]))


def leave(member: str) -> ScriptCall[bool]:
    return ScriptCall("leave", (member,), bool)
