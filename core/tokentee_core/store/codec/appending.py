"""The scripts with which a worker claims tasks and appends to them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tokentee_core.entries import to_json
from tokentee_core.store.codec.script import Argument, ScriptCall, flag, unchanged
from tokentee_core.store.codec.writes import Write
from tokentee_core.store.records import (
    NO_HISTORY,
    Claim,
    Claimed,
    Demand,
    History,
    StopCall,
    UsageReport,
)

_decode_report = msgspec.json.Decoder(UsageReport).decode
_decode_history = msgspec.json.Decoder(History).decode

GIVE_BACK: Write = b"q", b"", False


def history_write(history: History) -> Write:
    return b"h", to_json(history), False


def history_in(stored: bytes | None) -> History:
    return _decode_history(stored) if stored else NO_HISTORY


def _claimed(row: list[Any]) -> Claimed:
    task_id, fence, attempt, size, upstream, tenant, report, history, is_last = row
    usage, names = report and _decode_report(report).usage, (upstream.decode(), tenant.decode())
    return Claimed(task_id, fence, attempt, size, *names, usage, history_in(history), bool(is_last))


def claim(worker: str, demand: Demand) -> ScriptCall[tuple[int, list[Claimed]]]:
    def decode(reply: Any) -> tuple[int, list[Claimed]]:
        return reply[0], list(map(_claimed, reply[1]))

    arguments: list[Argument] = [worker, demand.load, demand.concurrency, demand.wanted]
    for name, wanted in demand.wanted_of.items():
        arguments += (name, wanted, flag(name in demand.restartable))
        arguments += (demand.concurrency_of.get(name, 0), b" ".join(demand.tickets.get(name, ())))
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
        self.room = 500
        """How many more writes it can take. Redis serves nobody else meanwhile."""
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
