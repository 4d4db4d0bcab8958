"""Turns an upstream's own bytes into writes: as they come for those who read live, and then compressed."""

from compression import zstd

from tokentee_core.passthrough import BLOCK, ReplyHead
from tokentee_core.store.codec import replying
from tokentee_core.store.codec.writes import Write

LEVEL = 1
"""Answers that start together fill their blocks together, so speed counts for more than size."""


class ReplyWriter:
    __slots__ = ("_attempt", "_block", "_kept", "_size", "room")

    def __init__(self, head: ReplyHead) -> None:
        self.room = BLOCK
        """The bytes that the last block lacks."""
        self._attempt = head.attempt
        self._kept = [replying.reply_head_write(head)]
        self._block = memoryview(bytearray(BLOCK))
        """It has its full size from the start, since many buffers that grow in step make the allocator slow."""
        self._size = 0

    def all_writes(self) -> list[Write]:
        """Those that make the whole reply, for a Redis that has none of it."""
        tail = bytes(self._tail())
        return self._kept + ([replying.reply_bytes_write(self._attempt, self._size - len(tail), tail)] if tail else [])

    def keep(self, write: Write) -> Write:
        self._kept.append(write)
        return write

    def add(self, data: bytes) -> Write:
        """`data` is no longer than `room`."""
        write = replying.reply_bytes_write(self._attempt, self._size, data)
        start = BLOCK - self.room
        self._block[start : start + len(data)] = data
        self._size += len(data)
        self.room -= len(data)
        return write

    def add_past_block(self, data: bytes) -> list[Write]:
        """Blocks that `data` fills alone are sent only compressed, so their readers have to fetch them."""
        start = self.room
        writes = [self.add(data[:start]), self._end_block()]
        while len(data) - start >= BLOCK:
            self.add(data[start : (start := start + BLOCK)])
            writes.append(self._end_block())
        return writes + ([self.add(data[start:])] if start < len(data) else [])

    def close(self, *, is_own_ending: bool) -> list[Write]:
        """`is_own_ending` says that the upstream ended the reply, so that the gateway need add no error."""
        writes = [self._end_block()] if self.room < BLOCK else []
        return writes + ([self.keep(replying.own_ending_write(self._attempt, self._size))] if is_own_ending else [])

    def _tail(self) -> memoryview:
        return self._block[: BLOCK - self.room]

    def _end_block(self) -> Write:
        block, self.room = zstd.compress(self._tail(), LEVEL), BLOCK
        return self.keep(replying.reply_block_write(self._attempt, self._size, block))
