"""One attempt at a task: calls the upstream, and puts the events of its reply into a write buffer."""

import asyncio
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Raw

from tokentee.events import Done
from tokentee.message import Message
from tokentee_core.budget import Loan
from tokentee_core.config.settings import Settings
from tokentee_core.store.records import StopCall
from tokentee_workers.attempt.meter import Meter
from tokentee_workers.attempt.plan import Plan
from tokentee_workers.attempt.report import Report
from tokentee_workers.attempt.seams import Seam
from tokentee_workers.attempt.watchdog import Watchdog
from tokentee_workers.failure import ConnectionFailure, Failure
from tokentee_workers.providers.base.provider import Provider
from tokentee_workers.upstream.body_reader import BodyReader
from tokentee_workers.upstream.caller import Caller, Prepared
from tokentee_workers.upstream.client import Request
from tokentee_workers.upstream.permits import Permit
from tokentee_workers.upstream.response import Response
from tokentee_workers.writing.flusher import Flusher
from tokentee_workers.writing.write_buffer import FULL, WriteBuffer

WAIT_FOR_STOP_ID = 30
WAIT_AFTER_COMPLETION = 5
"""An upstream that has called its answer complete may still send usage, an error or moderated text."""


class State(Enum):
    """docs/architecture.md has a diagram of the transitions."""

    CONNECTING = auto()
    """The upstream does not have the request. This includes the wait before a retry."""
    SENT = auto()
    """The upstream has the request, and has sent nothing that rules out a retry."""
    STREAMING = auto()
    """Output or the run's id has come, so there can be no retry."""
    COMPLETE = auto()
    """The upstream has called the answer complete, so a cut no longer fails it."""
    STOPPING = auto()
    """It was revoked, but the upstream would run on. The connection stays open until the stop call has been made."""
    ENDED = auto()
    """It has written `done`, given the task back or been revoked, and writes no more events."""


# Every read compares with these, and a global is quicker to look up than a member of an enum.
_STREAMING, _COMPLETE, _OVER = State.STREAMING, State.COMPLETE, (State.STOPPING, State.ENDED)


class Attempt:
    """`callers` has the task's upstream and its fallbacks. `memory` is given back once the request has been dropped."""

    _prepared: Prepared

    def __init__(
        self,
        buffer: WriteBuffer,
        flusher: Flusher,
        callers: Sequence[Caller],
        settings: Settings,
        memory: Loan,
        permit: Permit,
    ) -> None:
        self.buffer = buffer
        self._memory, self._permit = memory, permit
        self._state = State.CONNECTING
        self._claim = buffer.claim
        self._plan = Plan(buffer, callers, flusher)
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._report = Report(buffer.claim, self._loop.time())
        self._meter = Meter(buffer)
        self._watchdog = Watchdog(callers[0].upstream)
        self._is_revoked = False
        self._deadline: asyncio.Timeout | None = None
        """Interrupts the call to the upstream."""
        self._request: Request | None = None
        """It is dropped once there can be no retry, since it may be megabytes."""
        self._seam: Seam | None = None
        self._provider: Provider | None = None
        self._reader: BodyReader | None = None
        self._stop_call: StopCall | None = None
        """Set if closing the connection leaves the upstream running. Its path is empty until the run's id has come."""
        self._stop_task: asyncio.Task[None] | None = None

    @property
    def _caller(self) -> Caller:
        return self._plan.caller

    async def run(self) -> None:
        """Returns once Redis has everything."""
        done = await self._answer() if self._is_writing() else None
        if done and self._is_writing():
            self.buffer.add([done])
        self._state = State.ENDED
        if self._stop_task:
            await self._stop_task
        await self.buffer.stored()
        if done and not self._is_revoked:
            self._report.ended(done, self._loop.time())

    def revoke(self) -> None:
        """The task was cancelled, or is no longer this worker's."""
        self._is_revoked = True
        if not self._is_writing():
            return
        if self._stop_call and self._state is not State.CONNECTING:
            self._state = State.STOPPING
            self._interrupt(after=WAIT_FOR_STOP_ID)
            self._resume_reading()
            self._stop_if_possible()
        else:
            self._state = State.ENDED
            self._interrupt()

    def _is_writing(self) -> bool:
        return self._state not in _OVER

    def _interrupt(self, after: float = 0) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(self._loop.time() + after)

    async def _answer(self) -> Done | None:
        """Returns None if it has given the task back, for the next attempt to go on with."""
        failed = None
        try:
            done = await self._call_until_answered()
        except Failure as failure:
            failed = failure
            # A traceback refers back to this attempt, and the cycle would keep the answer until a full collection.
            failure.__traceback__ = None
            done = Done("failed", error=self._caller.error(failure, self._request))
        except Exception as bug:
            done = Done("failed", error=self._report.crashed(bug))
        self._drop_request()
        provider, self._provider = self._provider, None
        if provider:
            provider.close()
            if self._is_writing():
                self.buffer.add(self._seam.events(provider.events, is_last=True) if self._seam else provider.events)
            done.provider_data, done.model = provider.provider_data, provider.model
        if failed and done.error and self._state is State.STREAMING and self._can_go_on_after(failed):
            self.buffer.set_report(self._meter.spent, done.model)
            self._plan.give_back(done.error)
            self._report.broke_off(done.error)
            return None
        if self._is_writing():
            self._before_done(failed)
        done.usage = self._meter.spent
        return done

    def _can_go_on_after(self, failure: Failure) -> bool:
        return self._plan.can_go_on_after(failure)

    async def _call_until_answered(self) -> Done:
        wait = 0.0
        while True:
            try:
                return await self._call_unless_interrupted(wait)
            except Failure as failure:
                wait = self._wait_after(failure)

    async def _call_unless_interrupted(self, wait: float) -> Done:
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._watchdog.start(self._caller.upstream.silence_timeout, self._interrupt)
                if wait:
                    await asyncio.sleep(wait)
                if not self._request:
                    await self._prepare()
                await self._permit.change_to(self._caller.upstream.name)
                return await self._call()
        except TimeoutError:
            if self._provider and self._state is State.COMPLETE:
                return self._end(self._provider, orderly=False)
            raise self._watchdog.failure or Failure("cancelled", "The task was cancelled.") from None
        finally:
            self._deadline = None
            self._watchdog.stop()

    async def _prepare(self) -> None:
        self._request, self._prepared = await self._plan.prepare()
        self._stop_call = self._prepared.stop_call
        self._watchdog.allow_silence(self._caller.upstream.silence_timeout)

    def _wait_after(self, failure: Failure) -> float:
        """Returns the seconds until the next call, or raises Failure."""
        caller, was_sent, went_on = self._caller, self._state is State.SENT, self._plan.earlier
        if failure.upstream_code in caller.provider.quota_codes:
            failure.blame_quota()
        if failure.is_outage:
            caller.breaker.failed(failure.retry_after)
        if not (was_sent or self._state is State.CONNECTING):
            raise failure
        if was_sent and self._leave_out_refused_field(failure):
            return 0
        wait = self._plan.move_on(failure, is_safe=not was_sent or self._prepared.is_safe_after(failure))
        if self._caller is not caller or self._plan.earlier is not went_on:
            self._request = None
        self._state, self._seam, self._provider = State.CONNECTING, None, None
        self.buffer.set_report(self._meter.spent, None)
        return wait

    def _leave_out_refused_field(self, failure: Failure) -> bool:
        assert self._request
        if plainer := self._caller.without_refused_field(self._request, failure):
            self._request, self._state = plainer, State.CONNECTING
        return plainer is not None

    async def _call(self) -> Done:
        assert self._request
        kind, body = self._prepared.kind, self._request.body
        provider = self._provider = kind(
            self._caller.upstream, self._settings.max_event_bytes, self, kind.call_ids_in(body)
        )
        provider.url, self._seam = self._request.url, self._plan.seam()
        if self._seam:
            self._seam.introduce(provider)
        self._meter.begin_call(body if kind.generates else b"", provider)
        del body  # It may be megabytes, and this frame lasts as long as the answer.
        reached_model = True
        try:
            return self._end(provider, orderly=await self._read_reply())
        except Failure as failure:
            reached_model = provider.complete or (provider.has_reply and isinstance(failure, ConnectionFailure))
            raise
        finally:
            self._meter.end_call(provider, reached_model=reached_model and self._state is not State.CONNECTING)

    async def _read_reply(self) -> bool:
        """Returns whether it ended in good order."""
        assert self._request and self._provider
        try:
            async with self._caller.post(self._request, self._on_send) as self._reader:
                self._on_reply(self._reader.response)
                await self._reader.run(self._consume, self._provider.after_output)
        except ConnectionFailure:
            if self._state is not State.COMPLETE:
                raise
            return False
        finally:
            self._reader = None
        return True

    def _on_send(self) -> None:
        if self._state is State.CONNECTING:
            self._state = State.SENT

    def _on_reply(self, response: Response) -> None:
        """The upstream has answered with a 2xx."""
        assert self._provider
        self._provider.has_reply = True
        if self._seam and self._is_writing():
            self._plan.went_on()
        if self._plan.reattaches:
            self._meter.rejoin_call(self._plan.history.usage_before_run)

    def _feed(self, provider: Provider, data: bytes, now: float) -> bool:
        return provider.feed(data)

    def _before_done(self, failure: Failure | None) -> None:
        """The attempt is about to write `done`."""

    def _consume(self, data: bytes, now: float) -> bool:
        provider = self._provider
        assert provider
        try:
            is_finished = self._feed(provider, data, now)
        finally:
            if provider.events:
                self._write_events(provider, now)
        if (provider.has_news or self.buffer.size > self._meter.report_at) and self._is_writing():
            self._meter.report(provider)
        if self._state is _COMPLETE and not (is_finished or (self._reader and self._reader.response.ended)):
            self._watchdog.allow_silence(min(WAIT_AFTER_COMPLETION, self._caller.upstream.silence_timeout))
        return is_finished

    def _end(self, provider: Provider, orderly: bool) -> Done:
        try:
            return provider.end(orderly)
        finally:
            if provider.events:
                self._write_events(provider, self._loop.time())

    def _write_events(self, provider: Provider, now: float) -> None:
        events, provider.events = provider.events, []
        buffer, self._watchdog.last_output = self.buffer, now
        if self._seam and not (events := self._seam.events(events)):
            return
        if self._state is not _STREAMING:
            if not self._is_writing():
                return
            self._rule_out_retry()
        if self._report.awaits_output:
            self._report.first_output(now)
            self._caller.breaker.succeeded()
        buffer.add(events)
        if buffer.size > buffer.limit or buffer.unconfirmed_bytes > FULL:
            self._limit_buffer()

    def _limit_buffer(self, held_back: int = 0) -> None:
        buffer = self.buffer
        if buffer.size + held_back > buffer.limit:
            raise Failure("answer_too_large", f"The answer passed {buffer.limit} bytes (max_answer_bytes).")
        if buffer.unconfirmed_bytes > FULL and self._reader:
            self._reader.pause()
            self._watchdog.pause()
            buffer.on_room = self._resume_reading

    def _resume_reading(self) -> None:
        self.buffer.on_room = None
        self._watchdog.resume()
        if self._reader:
            self._reader.resume()

    def _drop_request(self) -> None:
        self._request, self._claim.job.request = None, Raw()
        self._memory.give_back()

    def _rule_out_retry(self) -> None:
        self._drop_request()
        if self._state is State.SENT:
            self._state = State.STREAMING

    def _stop_if_possible(self) -> None:
        if self._stop_call and self._stop_call.path and not self._stop_task:
            self._stop_task = asyncio.create_task(self._stop(self._stop_call))

    async def _stop(self, stop_call: StopCall) -> None:
        # Older Dify releases notice a stop only while the stream is open, so it is closed afterwards.
        if not await self._plan.leaves_run_to_another() and await self._caller.stop(stop_call):
            self.buffer.set_stop_call(None)
        self._interrupt()

    # The provider calls the rest, as its AnswerListener.

    def message(self) -> Message:
        if self._provider and self._provider.events:  # Taking them now means that each is folded only once.
            self._write_events(self._provider, self._loop.time())
        return self.buffer.message()

    def on_provider_data(self, data: dict[str, Any] | None) -> None:
        if self._is_writing():
            self.buffer.set_provider_data(data)

    def on_stop_path(self, path: str) -> None:
        if self._stop_call:
            self._stop_call.path = path
            self.buffer.set_stop_call(self._stop_call)
            self._rule_out_retry()
            if self._state is State.STOPPING:
                self._stop_if_possible()
            elif self._prepared.kind.sequence_field:
                self._plan.record(run=self._stop_call, usage_before_run=self._meter.spent)

    def on_complete(self, is_complete: bool) -> None:
        if self._is_writing():
            self._state = State.COMPLETE if is_complete else State.STREAMING
            self._drop_request()
        if not is_complete:
            self._watchdog.allow_silence(self._caller.upstream.silence_timeout)
