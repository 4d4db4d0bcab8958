"""Remembers that an upstream keeps failing, so that a worker tries its fallbacks first."""

import time

FAILURES_IN_A_ROW = 3
SHORTEST_SKIP, LONGEST_SKIP = 30, 300


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._skipped_until = 0.0

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, retry_after: float | None) -> None:
        self._failures += 1
        self._skipped_until = time.monotonic() + min(max(retry_after or 0, SHORTEST_SKIP), LONGEST_SKIP)

    def admits(self) -> bool:
        """Once the time has passed, it admits one task to find out whether the upstream is back."""
        if self._failures < FAILURES_IN_A_ROW:
            return True
        if is_due := (now := time.monotonic()) >= self._skipped_until:
            self._skipped_until = now + SHORTEST_SKIP
        return is_due
