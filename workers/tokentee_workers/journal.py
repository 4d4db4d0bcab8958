"""What one attempt has to say, on its way to Redis. Adding to it never waits."""

import asyncio
from collections import deque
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
    def __init__(self, claim: Claim, on_pending: Callable[["Journal"], None]) -> None:
        self.task_id, self.fence = claim.task_id, claim.fence
        self._upstream = claim.job.about.upstream.encode()
        self._on_pending = on_pending
        self._pending: deque[tuple[bytes, bytearray | bytes]] = deque()
        self.pending_bytes = 0
        self._record_head, self._record_bytes = b"", 0
        # Everything sent so far, in case a failover loses the end of it.
        self._sent: list[tuple[bytes, bytearray]] = []
        self._first = Queued(claim.job.about.step, claim.job.metadata)
        self._kept: dict[bytes, bytes] = {}
        self.size = 0
        self.revoked = False
        self.on_room: Callable[[], None] | None = None
        self._stored: asyncio.Future[None] | None = None
        self._unconfirmed = False

    @property
    def is_full(self) -> bool:
        return self.pending_bytes > FULL

    def add(self, events: Iterable[Event]) -> None:
        if self.revoked:
            return
        pending = self._pending
        was_idle = not pending
        for event in events:
            head, body = pack(event)
            self.pending_bytes += len(body)
            self.size += len(body)
            if (
                pending
                and (last := pending[-1])[0] == head
                and type(last[1]) is bytearray
                and len(last[1]) < LONGEST_RECORD
            ):
                last[1].extend(body)
            else:
                pending.append((head, bytearray(body) if is_piece(head) else body))
        if was_idle and pending:
            self._on_pending(self)

    def keep_provider_data(self, data: dict[str, Any] | None) -> None:
        self._keep(PROVIDER_DATA, to_json(data))

    def keep_stop(self, stop: dict[str, Any] | None) -> None:
        """None says that the stop call has been made."""
        self._keep(STOP + self._upstream, to_json(stop) if stop else b"")

    def _keep(self, head: bytes, body: bytes) -> None:
        self._kept[head] = body
        self._pending.append((head, body))
        if len(self._pending) == 1:
            self._on_pending(self)

    def take(self, batch: list[bytes], room: int) -> bool:
        """Moves at most `room` entries into a batch for lua/append.lua. Returns whether more are pending."""
        pending = self._pending
        self._unconfirmed = True
        while pending and room:
            room -= 1
            head, body = pending.popleft()
            joins = head == self._record_head and self._record_bytes < LONGEST_RECORD
            batch += (self.task_id, self.fence, head, bytes(body), b"1" if joins else b"")
            if joins:
                self._record_bytes += len(body)
                self._sent[-1][1].extend(body)
            elif head not in self._kept:
                self._record_head, self._record_bytes = head if is_piece(head) else b"", len(body)
                self._sent.append((head, bytearray(body)))
        return bool(pending)

    def confirm(self) -> None:
        """Redis has what was taken."""
        self._unconfirmed = False
        self.pending_bytes = sum(len(body) for _, body in self._pending) if self._pending else 0
        if self.on_room and not self.is_full:
            self.on_room()
        if self._stored and not self._pending and not self._stored.done():
            self._stored.set_result(None)

    async def stored(self) -> None:
        if self._pending or self._unconfirmed:
            self._stored = asyncio.get_running_loop().create_future()
            await self._stored

    def message(self) -> Message:
        message = Message()
        message.apply(self._first)
        for head, body in (*self._sent, *self._pending):
            if head not in self._kept:
                message.apply(unpack(head, bytes(body)))
        return message

    def start_over(self) -> None:
        """Redis has lost some of what it confirmed, so say it all again as a snapshot."""
        message = self.message()
        entries = [pack(message.snapshot()), *self._kept.items(), *([pack(message.done)] if message.done else [])]
        self._sent, self._record_head = [], b""
        self._pending = deque(entries)
        self._on_pending(self)
