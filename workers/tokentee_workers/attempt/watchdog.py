"""An attempt's time limits, on one timer."""

import asyncio
from collections.abc import Callable

from tokentee_core.config.upstream import Upstream
from tokentee_workers.failure import Failure, Silence


class Watchdog:
    """The timer is set again only when it fires, so that a token costs no timer."""

    __slots__ = ("_began", "_loop", "_on_timeout", "_paused", "_silence", "_timer", "_whole", "failure", "last_output")

    def __init__(self, upstream: Upstream) -> None:
        self._loop = asyncio.get_running_loop()
        self._began = self.last_output = self._loop.time()
        self._paused = False
        self.failure: Failure | None = None
        self._silence, self._whole = upstream.silence_timeout, upstream.task_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._on_timeout: Callable[[], object] | None = None

    def start(self, silence: float, on_timeout: Callable[[], object]) -> None:
        """After a Silence, the next upstream has its own time. A mere retry has only what is left."""
        if self.failure:
            self.failure, self.last_output = None, self._loop.time()
        self._silence, self._on_timeout = silence, on_timeout
        self._check()

    def stop(self) -> None:
        self._on_timeout = None
        if self._timer:
            self._timer.cancel()

    def pause(self) -> None:
        """The worker has stopped reading, so the silence is not the upstream's."""
        self._paused = True

    def resume(self) -> None:
        self._paused, self.last_output = False, self._loop.time()

    def allow_silence(self, seconds: float) -> None:
        """From now on, allows this much."""
        if seconds != self._silence and self._timer:
            self._silence, self.last_output = seconds, self._loop.time()
            self._timer.cancel()
            self._check()

    def _check(self) -> None:
        now = self._loop.time()
        silence_left = self._silence - (0 if self._paused else now - self.last_output)
        whole_left = self._whole - (now - self._began)
        if min(silence_left, whole_left) > 0:
            self._timer = self._loop.call_later(min(silence_left, whole_left) + 0.001, self._check)
            return
        if whole_left <= 0:
            self.failure = Failure("upstream_timeout", f"The answer took more than {self._whole:g} s (task_timeout).")
        else:
            message = f"The upstream gave no output for {self._silence:g} s (silence_timeout)."
            self.failure = Silence("upstream_timeout", message)
        if self._on_timeout:
            self._on_timeout()
