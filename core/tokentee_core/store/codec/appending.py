"""The scripts with which a worker claims tasks and appends to them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import Argument, ScriptCall, flag, unchanged
from tokentee_core.store.codec.writes import Write
from tokentee_core.store.records import (
    Claim,
    Claimed,
    Demand,
    StopCall,
    UsageReport,
)

_decode_report = msgspec.json.Decoder(UsageReport).decode


def claim(worker: str, demand: Demand) -> ScriptCall[tuple[int, list[Claimed]]]:
    def decode(reply: Any) -> tuple[int, list[Claimed]]:
        return reply[0], [
            Claimed._make((*row, upstream.decode(), tenant.decode(), report and _decode_report(report).usage))
            for *row, upstream, tenant, report in reply[1]
        ]

    arguments: list[Argument] = [worker, demand.load, demand.concurrency, demand.wanted]
    for name, wanted in demand.wanted_of.items():
        arguments += (name, wanted, flag(name in demand.restartable))
    return ScriptCall("claim", arguments, decode)


def abandon(claimed: Claimed, why: str) -> ScriptCall[bool]:
    return ScriptCall("abandon", (claimed.task_id, claimed.fence, to_json(why)[1:-1]), bool)


def stop_call_write(upstream: str, stop: StopCall | None) -> Write:
    """None says that the stop call has been made."""
    return b"s" + upstream.encode(), to_json(stop) if stop else b"", False


class Batch:
    """The writes of one append."""

    __slots__ = ("arguments", "bytes_left", "room")

    def __init__(self) -> None:
        self.arguments: list[bytes] = []
        self.room = 750
        """How many more writes it can take. ElastiCache Serverless allows a command 3,999 arguments."""
        self.bytes_left = 1 << 18

    def add(self, claim: Claim, writes: Sequence[Write]) -> None:
        self.room -= len(writes)
        for head, body, joins in writes:
            self.arguments += (claim.task_id, claim.fence, head, body, b"1" if joins else b"")


class WritesLost(Exception):
    """Redis does not have the batch before this one, and so did not take this one."""

    def __init__(self, last_batch: int) -> None:
        self.last_batch = last_batch


def append(worker: str, previous: int, number: int, batch: Batch) -> ScriptCall[list[bytes]]:
    return ScriptCall("append", (worker, previous, number, *batch.arguments), _refused_fences)


def _refused_fences(reply: list[bytes]) -> list[bytes]:
    if reply[0] == b"lost":
        raise WritesLost(int(reply[1]))
    return reply[1:]


SCAN_START = b"0"


def list_owned(worker: str, cursor: bytes) -> ScriptCall[tuple[bytes, dict[bytes, bytes]]]:
    def decode(reply: Any) -> tuple[bytes, dict[bytes, bytes]]:
        return reply[0], dict(zip(reply[1][::2], reply[1][1::2], strict=True))

    return ScriptCall("list_owned", (worker, cursor), decode)


def release(worker: str, task_id: bytes, fence: bytes) -> ScriptCall[None]:
    return ScriptCall("release", (worker, task_id, fence), unchanged)
