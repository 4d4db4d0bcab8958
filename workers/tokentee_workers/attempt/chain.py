"""An upstream and its fallbacks: which is called after a failure, and when."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from tokentee_core.errors import SettingsError
from tokentee_workers.failure import Failure
from tokentee_workers.upstream.caller import Caller

LONGEST_WAIT = 60


def with_fallbacks(caller: Caller, callers: Mapping[str, Caller]) -> list[Caller]:
    """Raises SettingsError for a fallback that could not take the upstream's requests."""
    upstream = caller.upstream
    for name in upstream.fallback:
        if name not in callers or name == upstream.name:
            cause = f"this worker has no other upstream named {name}"
        elif callers[name].upstream.kind != upstream.kind:
            cause = f"{name} is not of kind {upstream.kind}, and requests are not translated"
        elif not {*callers[name].params} <= {*caller.params}:
            cause = f"the url of {name} has a placeholder that this one lacks"
        elif caller.system and not callers[name].system:
            cause = f"{name} has no system, so it would take the caller's. Set system on it too"
        else:
            continue
        raise SettingsError(f"Invalid setting {upstream.where('fallback')}: {cause}.")
    return [caller, *(callers[name] for name in dict.fromkeys(upstream.fallback))]


class Chain:
    """Every upstream is tried once before any is tried again. Those that keep failing come last."""

    __slots__ = ("_due", "_retries", "caller")

    def __init__(self, callers: Sequence[Caller]) -> None:
        in_order = sorted(callers, key=lambda each: not each.breaker.admits()) if callers[1:] else callers
        self.caller = in_order[0]
        self._due = dict.fromkeys(in_order[1:], 0.0)
        """When each of the others may be called."""
        self._retries = Counter[Caller]()

    def move_on(self, failure: Failure) -> float | None:
        """Changes `caller` after an outage. Returns the seconds to wait, or None if no upstream is left."""
        failed, now = self.caller, time.monotonic()
        wait = failure.retry_after or random.uniform(0.25, 0.5) * 2 ** min(self._retries[failed], 5)
        if failure.transient and self._retries[failed] < failed.upstream.retries and wait <= LONGEST_WAIT:
            self._retries[failed] += 1
            self._due[failed] = now + wait
        if not self._due:
            return None
        self.caller = min(self._due, key=self._due.__getitem__)
        return max(self._due.pop(self.caller) - now, 0)
