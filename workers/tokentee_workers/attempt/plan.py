"""Which call an attempt makes next: one that goes on from an earlier attempt, a retry, or one to a fallback."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from tokentee.events import Error, Snapshot, Start, ToolCallPart, ToolRun, Waiting
from tokentee_core.errors import Unavailable
from tokentee_core.store.earlier import Earlier, is_unfinished, read_earlier
from tokentee_core.store.records import History
from tokentee_core.store.transcripts import timestamp
from tokentee_core.store.work import until_available
from tokentee_workers import metrics
from tokentee_workers.attempt.chain import Chain
from tokentee_workers.attempt.seams import PrefillSeam, ReplaySeam, Seam
from tokentee_workers.failure import ConnectionFailure, Failure, Silence
from tokentee_workers.providers import providers
from tokentee_workers.upstream.caller import Caller, Prepared
from tokentee_workers.upstream.client import Request
from tokentee_workers.writing.flusher import Flusher
from tokentee_workers.writing.write_buffer import WriteBuffer

_NOT_REPEATED = (
    "The worker that ran this task was lost, and its call is not repeated because it may have side effects. "
    "Submit it again with a new msgId."
)


def _is_plain_text(answer: Snapshot) -> bool:
    return bool(answer.text.strip()) and not any(isinstance(part, ToolCallPart | ToolRun) for part in answer.parts)


class Plan:
    """`callers` has the task's upstream and then its fallbacks."""

    def __init__(self, buffer: WriteBuffer, callers: Sequence[Caller], flusher: Flusher) -> None:
        self._buffer, self._claim, self._flusher = buffer, buffer.claim, flusher
        call = self._claim.job.call
        # Another model's embeddings or count of tokens would be wrong without anyone noticing.
        self._callers = callers[:1] if call and call.route.role != "generate" else callers
        self._chain = Chain(callers[:1])
        self.history = self._claim.history
        self.earlier: Earlier | None = None
        """It is set while the calls are to go on from it."""
        self._has_begun = self._can_be_prefilled = False
        self._kind = providers()[call.route.api] if call else callers[0].provider

    @property
    def caller(self) -> Caller:
        return self._chain.caller

    @property
    def reattaches(self) -> bool:
        return bool(self.earlier and self._claim.history.run)

    def record(self, **changes: object) -> None:
        if (history := replace(self.history, **changes)) != self.history:
            self.history = history
            self._buffer.set_history(history)

    async def prepare(self) -> tuple[Request, Prepared]:
        if not self._has_begun:
            self._has_begun = True
            await self._begin()
        claim, caller, first = self._claim, self.caller, self._callers[0]
        if self.earlier and claim.history.run:
            return caller.reattach(claim, claim.history.run)
        seam = self.seam()
        request, prepared = await caller.prepare(claim, seam.text if isinstance(seam, PrefillSeam) else "")
        self._can_be_prefilled = prepared.may_repeat and prepared.fits_prefill
        if not (self._callers[1:] or self.earlier):
            claim.job.request = Raw()
        self.record(answered_by=None if caller is first else caller.upstream.name)
        if first.is_repeatable and not prepared.may_repeat:  # The claim has marked the task as safe to restart.
            self.record(has_acted=True)
            await self._flusher.replicated(self._buffer)
        return request, prepared

    async def _begin(self) -> None:
        claim = self._claim
        if claim.attempt > 1 and (callers := self._callers_that_go_on()):
            earlier = await until_available(partial(read_earlier, self._flusher.partition, claim))
            if earlier and (claim.history.run or _is_plain_text(earlier.answer)):
                self.earlier, self._chain = earlier, Chain(callers)
                self._buffer.go_on_from(earlier.answer)
                self.record(error=None)
        if not self.earlier:
            self._start_over()
        self._buffer.add([Start(claim.attempt)])

    def _callers_that_go_on(self) -> list[Caller]:
        """The upstream that began the answer comes first, unless it broke off."""
        history = self._claim.history
        name = history.answered_by or self._callers[0].upstream.name
        if history.run:
            return [each for each in self._callers if each.upstream.name == name]
        able = [each for each in self._callers if each.upstream.continuation and each.is_repeatable]
        return sorted(able, key=lambda each: (each.upstream.name == name) == bool(history.error))

    def _start_over(self) -> None:
        """Raises Failure where the task would not have been restarted, but for the hope of going on."""
        claim, history, self.earlier = self._claim, self._claim.history, None
        if error := history.error:
            self.record(answered_by=history.answered_by)
            raise Failure(error.code, error.message, status=error.status, upstream_code=error.upstream_code)
        if history.has_acted or (history.run and not self._callers[0].is_repeatable):
            raise Failure("worker_lost", _NOT_REPEATED)
        self._chain = Chain(self._callers)
        if claim.attempt > 1:
            self.history = History()
            self._buffer.set_history(self.history)
            self._buffer.set_provider_data(None)
            self._buffer.add([Snapshot(claim.job.about.step, claim.job.metadata)])

    def seam(self) -> Seam | None:
        """Raises Failure if the stored reply cannot be gone on from."""
        return (ReplaySeam if self.reattaches else PrefillSeam)(self.earlier, self._kind) if self.earlier else None

    def went_on(self) -> None:
        self.record(continued=self._claim.history.continued + 1)
        metrics.CONTINUATIONS.labels(self.caller.upstream.name).inc()

    def move_on(self, failure: Failure, *, is_safe: bool) -> float:
        """After a call that gave no output. Returns the seconds until the next, or raises Failure."""
        failed = self.caller
        wait = self._chain.move_on(failure) if is_safe and failure.is_outage else None
        if wait is None and not (self.earlier and is_safe):
            raise failure
        if wait is None:
            self._start_over()
            return 0
        is_retry = self.caller is failed
        (metrics.RETRIES if is_retry else metrics.FALLBACKS).labels(failed.upstream.name).inc()
        until = timestamp(round((time.time() + wait) * 1e6)) if wait else None
        self._buffer.add([Waiting("retry" if is_retry else "fallback", until=until, status=failure.status)])
        return wait

    def can_go_on_after(self, failure: Failure) -> bool:
        """Whether another attempt could go on from an answer that has broken off."""
        if self._claim.is_last or not failure.is_outage:
            return False
        if self.history.run:
            return isinstance(failure, ConnectionFailure | Silence)
        has_method = any(each.upstream.continuation for each in self._callers)
        return has_method and self._can_be_prefilled and _is_plain_text(self._buffer.message().snapshot())

    def give_back(self, error: Error) -> None:
        self.record(error=error)
        self._buffer.give_back()

    async def leaves_run_to_another(self) -> bool:
        """Whether the next attempt will reattach. In doubt it will, since the outbox stops the run of an ended task."""
        with suppress(Unavailable):
            return bool(self.history.run) and await is_unfinished(self._flusher.partition, self._claim)
        return True
