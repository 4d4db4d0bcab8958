"""What an attempt tells the log and the metrics."""

import logging
import traceback
from pathlib import Path

from tokentee.events import Done, Error
from tokentee_core.store.records import Claim
from tokentee_core.store.task_log import log_ending, task_fields
from tokentee_workers import metrics

log = logging.getLogger(__name__)


def crash_message(bug: Exception) -> str:
    """Names only the exception's type, since its message could quote the request or a key."""
    return f"The worker met {type(bug).__name__}."


def log_crash(bug: Exception, fields: dict[str, object]) -> None:
    frame = traceback.extract_tb(bug.__traceback__)[-1]
    where = {"at": f"{Path(frame.filename).name}:{frame.lineno}"}
    log.error("cannot run a task: %s", type(bug).__name__, extra={"fields": fields | where})


class Report:
    __slots__ = ("_began", "_claim", "_upstream", "awaits_output")

    def __init__(self, claim: Claim, began: float) -> None:
        self.awaits_output = True
        self._claim = claim
        self._upstream = claim.job.about.upstream
        self._began = began

    def first_output(self, now: float) -> None:
        self.awaits_output = False
        metrics.FIRST_TOKEN.labels(self._upstream).observe(now - self._began)

    def broke_off(self, error: Error) -> None:
        log.warning("an answer broke off and is to be continued", extra={"fields": self._fields(code=error.code)})

    def crashed(self, bug: Exception) -> Error:
        log_crash(bug, self._fields())
        return Error("internal_error", crash_message(bug))

    def ended(self, done: Done, now: float) -> None:
        metrics.FINISHED.labels(self._upstream, done.status).inc()
        log_ending(self._fields(seconds=round(now - self._began, 3)), done)

    def _fields(self, **more: object) -> dict[str, object]:
        job = self._claim.job
        return task_fields(self._claim.task_id.decode(), job.tenant, job.about, job.traceparent) | more
