"""A worker's concurrency, which its partitions and its upstreams share."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager


class Slots:
    """A fifth of them is kept for upstreams that run little, so that one upstream that hangs cannot take them all."""

    def __init__(self, total: int, upstreams: Collection[str]) -> None:
        self.total = total
        self.used = 0
        self.reserved = 0
        """Set aside for claims that Redis has not answered yet."""
        self.closed = False
        """The worker is draining, and takes no new task."""
        self._used_by = dict.fromkeys(upstreams, 0)
        self._kept = max(1, total // 5) if total > 1 and len(upstreams) > 1 else 0
        self._guaranteed = self._kept and max(1, self._kept // (len(upstreams) - 1))
        self._waiting: dict[Callable[[], None], list[str]] = {}

    def free_for_each(self) -> dict[str, int]:
        """These add up to more than is free."""
        free = 0 if self.closed else self.total - self.used - self.reserved
        unmet = {upstream: max(0, self._guaranteed - used) for upstream, used in self._used_by.items()}
        all_unmet = sum(unmet.values())
        return {
            upstream: max(free - min(self._kept, all_unmet - own), min(free, own)) for upstream, own in unmet.items()
        }

    @contextmanager
    def reserving(self, count: int) -> Iterator[None]:
        self.reserved += count
        try:
            yield
        finally:
            self.reserved -= count
            self.wake_next()

    def change(self, upstream: str, by: int) -> None:
        self.used += by
        self._used_by[upstream] += by

    def wake_when_free(self, wake: Callable[[], None], upstreams: list[str]) -> None:
        self._waiting[wake] = upstreams

    def wake_next(self) -> None:
        """Wakes the partition that has waited longest for what is free, which passes unused slots on."""
        free = self.free_for_each() if self._waiting else {}
        for wake, upstreams in self._waiting.items():
            if any(free[upstream] for upstream in upstreams):
                del self._waiting[wake]
                return wake()
        return None
