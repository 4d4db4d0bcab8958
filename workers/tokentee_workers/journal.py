"""What one attempt has to say, on its way to Redis. Adding to it never waits."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from tokentee.entries import is_piece, pack, to_json, unpack
from tokentee.events import Event, Queued
from tokentee.message import Message
from tokentee.store.work import PROVIDER_DATA, STOP, Claim

LONGEST_RECORD = 1 << 16
"""Pieces stop joining at this size, so that a replayed event stays small and a resume point near."""
FULL = 1 << 18


class Journal:
    __slots__ = (
        "_claim",
        "_kept",
        "_on_pending",
        "_pending",
        "_record",
        "_record_head",
        "_sent",
        "_stored",
        "_unconfirmed",
        "fence",
        "on_room",
        "pending_bytes",
        "revoked",
        "size",
        "task_id",
    )

    def __init__(self, claim: Claim, on_pending: Callable[["Journal"], None]) -> None:
        self.task_id, self.fence = claim.task_id, claim.fence
        self.size = self.pending_bytes = 0
        self.revoked = False
        self.on_room: Callable[[], None] | None = None
        self._claim = claim
        self._on_pending = on_pending
        self._pending: list[tuple[bytes, bytes]] = []
        self._sent: list[tuple[bytes, bytearray]] = []
        """Everything so far, in case a failover loses the end of it."""
        self._record_head, self._record = b"", bytearray()
        """The last of `_sent`, if more may join it."""
        self._kept: dict[bytes, bytes] = {}
        self._stored: asyncio.Future[None] | None = None
        self._unconfirmed = False

    def add(self, events: Iterable[Event]) -> None:
        if self.revoked:
            return
        pending = self._pending
        for event in events:
            head, body = entry = pack(event)
            self.pending_bytes += len(body)
            self.size += len(body)
            if not pending:
                self._on_pending(self)
            elif pending[-1][0] == head and is_piece(head) and len(pending[-1][1]) < LONGEST_RECORD // 8:
                entry = head, pending.pop()[1] + body
            pending.append(entry)

    def keep_provider_data(self, data: dict[str, Any] | None) -> None:
        self._keep(PROVIDER_DATA, to_json(data))

    def keep_stop(self, stop: dict[str, Any] | None) -> None:
        """None says that the stop call has been made."""
        self._keep(STOP + self._claim.job.about.upstream.encode(), to_json(stop) if stop else b"")

    def _keep(self, head: bytes, body: bytes) -> None:
        self._kept[head] = body
        self._pending.append((head, body))
        self._on_pending(self)

    def take(self, batch: list[bytes], room: int) -> bool:
        """Moves at most `room` entries into a batch for lua/append.lua. Returns whether more are pending."""
        taken, self._pending = self._pending, self._pending[room:]
        del taken[room:]
        self._unconfirmed = True
        for head, body in taken:
            if head == self._record_head and len(self._record) < LONGEST_RECORD:
                batch += (self.task_id, self.fence, head, body, b"1")
                self._record += body
                continue
            batch += (self.task_id, self.fence, head, body, b"")
            if head not in self._kept:
                self._record_head, self._record = head if is_piece(head) else b"", bytearray(body)
                self._sent.append((head, self._record))
        return bool(self._pending)

    def confirm(self) -> None:
        """Redis has what was taken."""
        self._unconfirmed = False
        self.pending_bytes = sum(len(body) for _, body in self._pending) if self._pending else 0
        if self.on_room and self.pending_bytes <= FULL:
            self.on_room()
        if self._stored and not self._pending and not self._stored.done():
            self._stored.set_result(None)

    async def stored(self) -> None:
        if self._pending or self._unconfirmed:
            self._stored = asyncio.get_running_loop().create_future()
            await self._stored

    def message(self) -> Message:
        message, job = Message(), self._claim.job
        message.apply(Queued(job.about.step, job.metadata))
        for head, body in [*self._sent, *self._pending]:
            if head not in self._kept:
                message.apply(unpack(head, bytes(body)))
        return message

    def start_over(self) -> None:
        """Redis has lost some of what it confirmed, so say it all again as a snapshot."""
        message = self.message()
        self._pending = [pack(message.snapshot()), *self._kept.items(), *([pack(message.done)] if message.done else [])]
        self._sent, self._record_head = [], b""
        self._on_pending(self)
