"""The script that hands out the permits of an upstream that has `concurrency`. lua/lib/line.lua has its line."""

from typing import NamedTuple

from tokentee_core.store.codec.script import ScriptCall


class PermitDemand(NamedTuple):
    upstream: str
    concurrency: int
    held: int
    asked: int
    """For tasks that are running, and now turn to this upstream."""
    tickets_wanted: int


def take_permits(worker: str, demand: PermitDemand) -> ScriptCall[tuple[int, list[bytes]]]:
    """Its result is how many of those asked for are granted, and tickets, each of which comes with a permit."""
    return ScriptCall("take_permits", (worker, *demand), tuple)


def task_of(ticket: bytes) -> bytes:
    return ticket[-32:]
