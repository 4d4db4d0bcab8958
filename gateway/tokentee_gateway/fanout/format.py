"""What a viewer needs of an output format."""

from abc import ABC, abstractmethod
from copy import deepcopy
from typing import ClassVar, Self

from tokentee_core.entries import to_json


class Tag:
    """Says whose event it is."""

    __slots__ = ("fields", "msg_id", "task_id")

    def __init__(self, task_id: str, msg_id: str) -> None:
        self.task_id = task_id
        self.msg_id = msg_id
        self.fields = b'"taskId":"%b","msgId":%b,' % (task_id.encode(), to_json(msg_id))


class OutputFormat(ABC):
    """Viewers at the same point of a stream share one instance, so its state may depend on the events alone."""

    __slots__ = ()

    headers: ClassVar[dict[str, str]] = {"content-type": "text/event-stream; charset=utf-8"}
    heartbeat: ClassVar[bytes] = b": ping\n\n"
    preamble: ClassVar[bytes] = b""
    """It is sent if there is nothing to replay, for proxies that hold the headers back until the body begins."""
    resumable: ClassVar[bool] = True
    """If not, it has no ids, every viewer starts at the first event, and it cannot carry a channel."""
    by_snapshot: ClassVar[bool] = False
    """Whether it catches up on a snapshot of each task instead of on what it missed."""
    notes_delivery: ClassVar[bool] = False
    """Whether Redis is to remember that a client has been sent a task to its end."""
    flush_after: ClassVar[float] = 0
    """If set, `flush` is called this long after an event."""
    has_failed = False
    """It has sent an error that nothing may follow, so viewers who come later do not share it."""

    @abstractmethod
    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        """tokentee_core.entries explains head and body."""

    def flush(self) -> bytes:
        """Returns what `encode` has held back."""
        return b""

    def cut_off(self) -> bytes:
        """Returns the last bytes of a stream that the gateway ends before `done`."""
        return b""

    def copy(self) -> Self:
        """A viewer that leaves its group goes on with a copy."""
        return deepcopy(self)
