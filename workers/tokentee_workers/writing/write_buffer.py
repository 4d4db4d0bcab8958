"""Holds an attempt's events until Redis has them. Adding to it never waits."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from tokentee.events import Delta, Event, Queued, Reasoning, Snapshot, ToolCallPiece, Usage
from tokentee.message import Message
from tokentee_core.entries import DONE, is_piece, pack, unpack
from tokentee_core.passthrough import ReplyHead
from tokentee_core.store.codec import appending, replying
from tokentee_core.store.codec.appending import Batch
from tokentee_core.store.codec.writes import (
    DONE_AS_WRITES,
    LARGEST_WHOLE,
    LONGEST_RECORD,
    LONGEST_WRITE,
    Write,
    cut_up,
    fragments,
    provider_data_write,
    report_write,
    size_of,
)
from tokentee_core.store.records import Claim, History, StopCall
from tokentee_workers.writing.reply_writer import ReplyWriter

FULL = 1 << 18
"""With more bytes than this unconfirmed, the attempt stops reading its upstream."""
LARGEST_PROVIDER_DATA = 1 << 20
"""Larger providerData is stored only with `done`, since it cannot go in fragments."""
WRITE_OVERHEAD = 40
"""What a log entry takes in Redis besides its head and body."""


class WriteBuffer:
    """`on_pending` is called when there is something for `take`. Past `limit` bytes it takes nothing but `done`."""

    __slots__ = (
        "_folded",
        "_history",
        "_in_flight",
        "_is_given_back",
        "_on_pending",
        "_pending",
        "_provider_data",
        "_record",
        "_record_head",
        "_reply_at",
        "_report",
        "_stop_call",
        "_stored",
        "_unfolded",
        "claim",
        "limit",
        "new_output",
        "on_room",
        "reply",
        "size",
        "unconfirmed_bytes",
    )

    def __init__(self, claim: Claim, on_pending: Callable[[WriteBuffer], None], limit: int) -> None:
        self.claim = claim
        self.limit = limit
        self.size = 0
        """About what all events so far take in Redis."""
        self.new_output = bytearray()
        """The text, reasoning and tool arguments that the attempt has not yet estimated the tokens of."""
        self.unconfirmed_bytes = 0
        self.on_room: Callable[[], None] | None = None
        """If set, it is called when a confirmation leaves the buffer no longer full."""
        self._on_pending = on_pending
        self._pending: list[Write] = []
        self._in_flight = False
        self._stored: asyncio.Future[None] | None = None
        # A failover can lose what Redis has confirmed, so the whole answer is kept: a fold, and the records after it.
        self._folded: Message | None = None
        self._unfolded: list[tuple[bytes, bytes | bytearray]] = []
        self._record_head, self._record = b"", bytearray()
        """The last of `_unfolded`, as long as more pieces may join it."""
        self._provider_data: Write | None = None
        self._stop_call: Write | None = None
        self._report: Write | None = None
        self._history: Write | None = None
        self._is_given_back = False
        self.reply: ReplyWriter | None = None
        self._reply_at = -1
        """Where in `_pending` the reply's latest bytes are, as long as more may merge with them."""

    def add(self, events: Iterable[Event]) -> None:
        pending = self._pending
        for event in events:
            head, body = pack(event)
            size = len(body)
            if self.size > self.limit and head != DONE:
                return
            if size > LONGEST_RECORD and isinstance(event, Delta | Reasoning | ToolCallPiece):
                self.add(cut_up(event))
                continue
            if joins := head == self._record_head and len(self._record) < LONGEST_RECORD:
                self._record += body
            else:
                self._start_record(head, body)
            if self._record_head:
                self.new_output += body
            if not pending:
                self._on_pending(self)
            if pending and joins and pending[-1][0] == head and len(pending[-1][1]) < LONGEST_WRITE:
                pending[-1] = head, pending[-1][1] + body, pending[-1][2]
            else:
                pending += fragments(head, body) if size > LARGEST_WHOLE else ((head, body, joins),)
                size += len(head) + WRITE_OVERHEAD
            self.size += size
            self.unconfirmed_bytes += size

    def _start_record(self, head: bytes, body: bytes) -> None:
        self._record_head, self._record = (head, bytearray(body)) if is_piece(head) else (b"", bytearray())
        self._unfolded.append((head, self._record if self._record_head else body))
        self.size += len(head)

    def begin_reply(self, head: ReplyHead) -> None:
        self.reply = ReplyWriter(head)
        self.send_all(self.reply.all_writes())

    def add_to_reply(self, data: bytes) -> None:
        """Later bytes merge into earlier ones, past any events between, so that those can merge with each other."""
        reply, pending = self.reply, self._pending
        assert reply
        if len(data) >= reply.room:
            self.send_all(reply.add_past_block(data))
        elif data:
            write = reply.add(data)
            self.unconfirmed_bytes += len(data)
            if (at := self._reply_at) >= 0:
                pending[at] = pending[at][0], pending[at][1] + data, False
            else:
                self._reply_at = len(pending)
                pending.append(write)
                self._on_pending(self)

    def send_all(self, writes: list[Write]) -> None:
        """For the writes that `reply` makes. Its bytes count towards the limit once they are compressed."""
        for write in writes:
            self.size += 0 if write[0].startswith(replying.REPLY_BYTES) else len(write[1])
            self._send(write)

    def set_provider_data(self, data: dict[str, Any] | None) -> None:
        if len((write := provider_data_write(data))[1]) <= LARGEST_PROVIDER_DATA:
            self._provider_data = self._send(write, instead_of=self._provider_data)

    def set_report(self, usage: Usage | None, model: str | None) -> None:
        self._report = self._send(report_write(usage, model), instead_of=self._report)

    def set_history(self, history: History) -> None:
        self._history = self._send(appending.history_write(history), instead_of=self._history)

    def go_on_from(self, answer: Snapshot) -> None:
        """Redis has this already."""
        self.message().apply(answer)
        self.size += len(answer.text) + len(answer.reasoning)

    def give_back(self) -> None:
        """It ends the attempt in place of `done`."""
        self._is_given_back = True
        self._send(appending.GIVE_BACK)

    def set_stop_call(self, stop: StopCall | None) -> None:
        """None says that the stop call has been made."""
        self._stop_call = self._send(appending.stop_call_write(self.claim.job.about.upstream, stop))

    def _send(self, write: Write, instead_of: Write | None = None) -> Write:
        self._reply_at = -1
        if instead_of and instead_of in self._pending:
            self._pending.remove(instead_of)
        self._pending.append(write)
        self.unconfirmed_bytes += len(write[1])
        self._on_pending(self)
        return write

    def take(self, batch: Batch) -> bool:
        """Moves into the batch as much as fits. Returns whether more is pending."""
        taken, count, self._reply_at = self._pending, batch.room, -1
        if self.unconfirmed_bytes <= batch.bytes_left:
            batch.bytes_left -= self.unconfirmed_bytes
        else:
            count = 0
            while count < min(batch.room, len(taken)) and batch.bytes_left > 0:
                batch.bytes_left -= size_of(taken[count])
                count += 1
        self._pending = taken[count:]
        del taken[count:]
        batch.add(self.claim, taken)
        if taken and taken[-1][0] == DONE:
            batch.room -= DONE_AS_WRITES
        self._in_flight = True
        return bool(self._pending)

    def confirm(self) -> None:
        """Redis has what was taken."""
        self._in_flight = False
        self.unconfirmed_bytes = sum(map(size_of, self._pending)) if self._pending else 0
        if self.on_room and self.unconfirmed_bytes <= FULL:
            self.on_room()
        if self._stored and not self._pending and not self._stored.done():
            self._stored.set_result(None)

    async def stored(self) -> None:
        """Returns once Redis has everything."""
        if self._pending or self._in_flight:
            self._stored = asyncio.get_running_loop().create_future()
            await self._stored

    async def still_stored(self) -> None:
        """Like `stored`, after a batch that finds out whether Redis has lost anything."""
        self._in_flight = True
        self._on_pending(self)
        await self.stored()

    def message(self) -> Message:
        """The fold of all events so far, which the caller must not change. Each event is folded only once."""
        if self._folded is None:
            self._folded = Message(keeps_all=True)
            self._folded.apply(Queued(self.claim.job.about.step, self.claim.job.metadata))
        for head, body in self._unfolded:
            self._folded.apply(unpack(head, bytes(body)))
        self._unfolded, self._record_head = [], b""
        return self._folded

    def resend(self) -> None:
        """Writes the whole answer again as a snapshot, because Redis has lost some of what it confirmed."""
        message = self.message()
        beside = filter(None, (self._provider_data, self._stop_call, self._report, self._history))
        self._pending = [*fragments(*pack(message.snapshot())), *beside]
        self._pending += self.reply.all_writes() if self.reply else ()
        self._reply_at = -1
        if message.done:
            self._pending += fragments(*pack(message.done))
        elif self._is_given_back:
            self._pending.append(appending.GIVE_BACK)
        self.unconfirmed_bytes = sum(map(size_of, self._pending))
        self._on_pending(self)
