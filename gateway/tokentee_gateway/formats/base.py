"""What the hub needs of an output format."""

import copy
from abc import ABC, abstractmethod
from typing import ClassVar, Self

from tokentee.entries import to_json


class Tag:
    """Says whose event it is."""

    __slots__ = ("fields", "msg_id", "task_id")

    def __init__(self, task_id: str, msg_id: str) -> None:
        self.task_id = task_id
        self.msg_id = msg_id
        self.fields = b'"taskId":"%b","msgId":%b,' % (task_id.encode(), to_json(msg_id))


class Format(ABC):
    """Viewers at the same point of a stream share one instance, so its state may depend on the events alone."""

    __slots__ = ()

    headers: ClassVar[dict[str, str]] = {"content-type": "text/event-stream; charset=utf-8"}
    heartbeat: ClassVar[bytes] = b": ping\n\n"
    greeting: ClassVar[bytes] = b""
    """Sent if there is nothing to replay, for proxies that hold the headers back until the body begins."""
    resumable: ClassVar[bool] = True
    """If not, it has no ids, every viewer starts at the first event, and it cannot carry a channel."""
    whole: ClassVar[bool] = False
    """Whether it catches up on a snapshot of each task instead of on what it missed."""
    pause: ClassVar[float] = 0
    """If set, `flush` is called this long after an event."""

    @abstractmethod
    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        """tokentee.entries explains head and body."""

    def flush(self) -> bytes:
        return b""

    def farewell(self) -> bytes:
        """The last bytes of a stream that the gateway ends before `done`."""
        return b""

    def fork(self) -> Self:
        """For a viewer that goes on alone."""
        return copy.deepcopy(self)
