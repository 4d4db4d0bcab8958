"""What the relay needs of a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from tokentee.events import Done, Event
from tokentee.overrides import merge, override
from tokentee.store.tasks import Job
from tokentee.upstream import Upstream
from tokentee_workers.failure import Failure


class Call(NamedTuple):
    """A POST."""

    url: str
    headers: dict[str, str]
    body: bytes


class Provider(ABC):
    """One call to an upstream: builds the request, then turns the reply's bytes into events."""

    needs_stop = False
    """Whether closing the socket leaves this call running. Then `stop` is set as soon as it is known."""

    def __init__(self, upstream: Upstream, task_id: str, job: Job, max_event_bytes: int) -> None:
        self.upstream = upstream
        self.events: list[Event] = []
        """Emptied by the relay after each `feed`."""
        self.finished = False
        """Nothing more that matters can follow."""
        self.provider_data: dict[str, Any] | None = None
        """Stored whenever it is replaced by another object."""
        self.stop: dict[str, Any] | None = None
        """What `stop_call` needs. It is stored in Redis, so it holds no key."""

    def request_of(self, job: Job) -> dict[str, Any]:
        return override(merge(self.upstream.defaults, msgspec.json.decode(job.request)), self.upstream.overrides)

    @abstractmethod
    def call(self) -> Call: ...

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Raises Failure for an error in the stream."""

    @abstractmethod
    def end(self) -> Done:
        """Called once `finished` or the body ends. Raises Failure without the provider's sign of completion."""

    def refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> Failure:
        """For a status other than 200."""
        transient = status in (408, 409, 429) or status >= 500
        message = f"The upstream answered {status}: {body[:500].decode(errors='replace')}"
        return Failure("upstream_error", message, status=status, transient=transient, refused=status == 429)

    @classmethod
    def stop_call(cls, upstream: Upstream, stop: dict[str, Any]) -> Call:
        raise NotImplementedError
