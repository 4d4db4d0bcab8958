"""One task's events that the gateway has not stored yet, and the latest that it has. It does no I/O."""

import asyncio
from collections import deque
from collections.abc import Callable

import msgspec

from tokentee.client.publishing.encoding import failure
from tokentee.errors import ApiError
from tokentee.events import Error

FULL = 1 << 20
"""With more bytes than this unsent, the publishing code has to wait."""
KEPT = 1 << 20
"""A failover can lose what was stored, so this many bytes of it are kept to be sent again."""
BATCH_BYTES, BATCH_EVENTS = 1 << 16, 1000
_OVERHEAD = 128
"""What keeping a batch takes besides its bytes."""
_encode = msgspec.json.Encoder().encode


class Batch(msgspec.Struct, gc=False):
    """Thousands are kept, and would make the garbage collector pause the app if it counted them."""

    number: int
    events: bytes
    """They are separated by commas."""
    event_count: int


class Outgoing:
    """`on_pending` is called when there is something for `next_batch`."""

    def __init__(self, task_id: str, on_pending: Callable[[Outgoing], None]) -> None:
        self.task_id = task_id
        self.status = "running"
        self.error: ApiError | None = None
        """Why the task has failed, unless the publishing code has failed it."""
        self.has_ending = False
        """`done` is among its events."""
        self.is_in_flight = False
        self.failing_since: float | None = None
        self.answered, self.has_room, self.is_over = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.has_room.set()
        self.has_turn = asyncio.Event()
        """It is set once the task is no longer queued behind others of its channel."""
        self.on_stop: Callable[[], object] = lambda: None
        """It is called once, if the publishing code is to stop."""
        self.is_stopped = False
        self._on_pending = on_pending
        self._pending: deque[bytes | bytearray] = deque()
        self._pending_bytes = 0
        self._open_type = b""
        """The type of the last pending event, as long as more text may join it."""
        self._stored: deque[Batch] = deque()
        self._unconfirmed: deque[Batch] = deque()
        self._stored_bytes = self._last_stored = 0

    @property
    def takes_more(self) -> bool:
        return self._pending_bytes <= FULL and not (self.is_stopped or self.has_ending)

    def add_text(self, type_: bytes, text: str) -> None:
        if not text:
            return
        piece = _encode(text)
        if type_ == self._open_type and len(last := self._pending[-1]) < BATCH_BYTES:
            assert isinstance(last, bytearray)
            last[-2:] = piece[1:] + b"}"
            self._count(len(piece) - 2)
        else:
            self.add(bytearray(b'{"type":"%b","text":%b}' % (type_, piece)))
            self._open_type = type_

    def add(self, event: bytes | bytearray, *, is_ending: bool = False) -> None:
        self._pending.append(event)
        self._open_type, self.has_ending = b"", is_ending
        self._count(len(event))
        self._on_pending(self)

    def _count(self, size: int) -> None:
        self._pending_bytes += size
        if self._pending_bytes > FULL:
            self.has_room.clear()

    @property
    def has_more(self) -> bool:
        return bool(self._pending or self._unconfirmed)

    def next_batch(self) -> Batch:
        """It is the same until `confirm`. With nothing to send it is empty, which keeps the task alive."""
        if self._unconfirmed:
            return self._unconfirmed[0]
        pending, size = self._pending, 0
        events: list[bytes | bytearray] = []
        while pending and size < BATCH_BYTES and len(events) < BATCH_EVENTS:
            events.append(pending.popleft())
            size += len(events[-1])
        batch = Batch(self._last_stored + 1, b",".join(events), len(events))
        if events:
            self._unconfirmed.append(batch)
            self._open_type = self._open_type if pending else b""
            self._pending_bytes -= size
            if self._pending_bytes <= FULL:
                self.has_room.set()
        return batch

    def confirm(self, last_stored: int) -> None:
        """The number falls if Redis has lost batches."""
        stored, unconfirmed = self._stored, self._unconfirmed
        while unconfirmed and unconfirmed[0].number <= last_stored:
            stored.append(unconfirmed.popleft())
            self._stored_bytes += len(stored[-1].events) + _OVERHEAD
        while stored and stored[-1].number > last_stored:
            unconfirmed.appendleft(stored.pop())
            self._stored_bytes -= len(unconfirmed[0].events) + _OVERHEAD
        while self._stored_bytes > KEPT:
            self._stored_bytes -= len(stored.popleft().events) + _OVERHEAD
        is_beyond_repair = last_stored < self._last_stored and (
            not unconfirmed or unconfirmed[0].number > last_stored + 1
        )
        self._last_stored = last_stored
        if is_beyond_repair:
            self.abandon(ApiError(409, "state_lost", "Redis lost more of this answer than its publisher had kept."))

    def abandon(self, error: ApiError) -> None:
        """The gateway will not take what is pending, so the task is failed instead."""
        if self.error:
            return self.end("failed")
        self._drop_events()
        return self.fail(error)

    def fail(self, error: ApiError) -> None:
        """Stops the publishing code, and ends the task after what it has written."""
        self.error = error
        self.add(failure(error.code, error.message), is_ending=True)
        self._stop()

    def hear(self, status: str, error: Error | None) -> None:
        if status == "running":
            self.has_turn.set()
        elif status != "queued":
            self.end(status, ApiError(409, error.code, error.message) if error else None)

    def end(self, status: str, error: ApiError | None = None) -> None:
        """Nothing more is sent."""
        if self.is_over.is_set():
            return
        self.status, self.error = status, self.error or error
        self._drop_events()
        self._stored.clear()
        self.answered.set()
        self.has_turn.set()
        self.is_over.set()
        if not self.has_ending or self.error:
            self._stop()

    def _drop_events(self) -> None:
        self._pending.clear()
        self._unconfirmed.clear()
        self._pending_bytes, self._open_type = 0, b""
        self.has_room.set()

    def _stop(self) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            self.on_stop()
