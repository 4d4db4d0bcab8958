"""The writes and scripts for the reply of a pass-through task."""

from compression import zstd
from typing import Any

import msgspec

from tokentee_core.entries import DONE, to_json
from tokentee_core.passthrough import ReplyHead
from tokentee_core.store.codec.script import ScriptCall, flag, unchanged
from tokentee_core.store.codec.writes import Write
from tokentee_core.store.records import (
    ReplyEntry,
    ReplyPage,
)

REPLY_BYTES = b"Rb"
_decode_head = msgspec.json.Decoder(ReplyHead).decode


def reply_head_write(head: ReplyHead) -> Write:
    """It replaces any reply that the task has."""
    return b"Rh", to_json(head), False


def reply_bytes_head(attempt: int, offset: int) -> bytes:
    return b"Rb%d.%d" % (attempt, offset)


def reply_bytes_write(attempt: int, offset: int, data: bytes) -> Write:
    return reply_bytes_head(attempt, offset), data, False


def reply_block_head(attempt: int, end: int) -> bytes:
    return b"Rk%d.%d" % (attempt, end)


def reply_block_write(attempt: int, end: int, compressed: bytes) -> Write:
    """It replaces the bytes since the block before."""
    return reply_block_head(attempt, end), compressed, False


def own_ending_write(attempt: int, end: int) -> Write:
    return b"Ro%d.%d" % (attempt, end), b"", False


def completeness_write(is_complete: bool) -> Write:
    return b"Rc", flag(is_complete).encode(), False


def stop_path_write(path: str) -> Write:
    return b"Ra", path.encode(), False


def parse_reply_entry(head: bytes, body: bytes) -> ReplyEntry:
    if head == DONE:
        return ReplyEntry(ends_task=True)
    if head == b"Rh":
        return ReplyEntry(head=_decode_head(body))
    attempt, offset = map(int, head[2:].split(b"."))
    return ReplyEntry(attempt, offset, body, is_own_ending=head.startswith(b"Ro"))


def read_reply(tenant: str, task_id: str, gateway: str, first: int, count: int) -> ScriptCall[ReplyPage | None]:
    def decode(reply: Any) -> ReplyPage | None:
        if not reply:
            return None
        upstream, caller, api, head, blocks, tail, has_more, has_ended, is_own = reply
        data = b"".join([*map(zstd.decompress, blocks), tail])
        names = upstream.decode(), caller.decode(), api.decode()
        return ReplyPage(*names, head and _decode_head(head), data, bool(has_more), bool(has_ended), bool(is_own))

    return ScriptCall("read_reply", (tenant, task_id, gateway, first, count), decode)


def give_up(tenant: str, task_id: str, gateway: str) -> ScriptCall[int | None]:
    return ScriptCall("give_up", (tenant, task_id, gateway), unchanged)


def find_by_stop_path(tenant: str, upstream: str, path: str) -> ScriptCall[str | None]:
    return ScriptCall("find_by_stop_path", (tenant, upstream, path), lambda reply: reply and reply.decode())
