"""One attempt at a task: calls the upstream and writes what comes back into a journal."""

import asyncio
import logging
import random
from contextlib import suppress
from functools import partial

from tokentee.events import Done, Error, Snapshot, Start
from tokentee.settings import Settings
from tokentee.sse import EventTooLarge
from tokentee.store.work import Claim
from tokentee_workers import metrics
from tokentee_workers.caller import CONNECTION_FAULTS, Caller
from tokentee_workers.failure import Failure, from_connection
from tokentee_workers.journal import Journal
from tokentee_workers.providers.base import Provider
from tokentee_workers.tap import Pacer, Tap

log = logging.getLogger(__name__)

LONGEST_RETRY_WAIT = 60
WAIT_FOR_STOP_ID = 30
MOST_ERROR_BYTES = 1 << 16


class Relay:
    def __init__(self, claim: Claim, journal: Journal, caller: Caller, pacer: Pacer, settings: Settings) -> None:
        self.journal = journal
        self._claim = claim
        self._caller = caller
        self._pacer = pacer
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._began = self._last_output = self._loop.time()
        self._has_output = False
        self._provider: Provider | None = None
        self._kept: tuple[object, object] = (None, None)
        self._tap: Tap | None = None
        self._in_call = False
        self._calling: asyncio.Task[Done] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timed_out: Failure | None = None
        self._stopping: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Returns once Redis has everything."""
        if self._claim.attempt > 1:
            self.journal.keep_provider_data(None)
            self.journal.add([Snapshot(self._claim.job.about.step, self._claim.job.metadata)])
        self.journal.add([Start(self._claim.attempt)])
        if not self.journal.revoked:
            done = await self._answer()
            if self._stopping:
                await self._stopping
            elif not self.journal.revoked:
                await self._pacer.turn_to_end()
                self.journal.add([done])
                self._report(done)
        await self.journal.stored()

    def revoke(self) -> None:
        """The task was cancelled, or is no longer this worker's."""
        if self.journal.revoked:
            return
        self.journal.revoked = True
        if self._calling and self._provider and self._provider.needs_stop and self._in_call:
            self._last_output = self._loop.time()
            self._loop.call_later(WAIT_FOR_STOP_ID, self._calling.cancel)
            self._make_room()
            self._stop_if_known()
        elif self._calling:
            self._calling.cancel()

    def _stop_if_known(self) -> None:
        async def stop(provider: Provider, calling: asyncio.Task[Done]) -> None:
            # Older Dify releases notice a stop only while the stream is open, so it is closed afterwards.
            if provider.stop and await self._caller.stop(provider.stop):
                self.journal.keep_stop(None)
            calling.cancel()

        if self._calling and self._provider and self._provider.stop and not self._stopping:
            self._stopping = asyncio.create_task(stop(self._provider, self._calling))

    async def _answer(self) -> Done:
        self._calling = asyncio.create_task(self._call_with_retries())
        self._check_timeouts()
        try:
            await asyncio.wait([self._calling])
        finally:
            self._calling.cancel()
            if self._timer:
                self._timer.cancel()
        try:
            if not self._calling.cancelled():
                return self._calling.result()
            failure = self._timed_out or Failure("cancelled", "The task was cancelled.")
        except Failure as error:
            failure = error
        except EventTooLarge as error:
            failure = Failure("event_too_large", f"The upstream sent too much at once: {error} (max_event_bytes).")
        except Exception as error:
            log.error("cannot read an upstream's reply: %s", type(error).__name__, extra=self._fields())
            failure = Failure("upstream_malformed", "The upstream's reply is not in the format of its kind.")
        provider_data = self._provider.provider_data if self._provider else None
        return Done("failed", error=Error(failure.code, failure.message, failure.status), provider_data=provider_data)

    async def _call_with_retries(self) -> Done:
        upstream, retries = self._caller.upstream, 0
        while True:
            try:
                return await self._call()
            except Failure as failure:
                wait = failure.retry_after or random.uniform(0.25, 0.5) * 2 ** min(retries, 5)
                has_acted = self._has_output or self._kept[1] or not (upstream.restarts or failure.refused)
                if has_acted or not failure.transient or self.journal.revoked:
                    raise
                if retries >= upstream.retries or wait > LONGEST_RETRY_WAIT:
                    raise
            retries += 1
            metrics.RETRIES.labels(self._claim.job.about.upstream).inc()
            await asyncio.sleep(wait)

    async def _call(self) -> Done:
        claim = self._claim
        provider = self._caller.provider(
            self._caller.upstream, claim.task_id.decode(), claim.job, self._settings.max_event_bytes
        )
        call = provider.call()
        if claim.job.traceparent:
            call.headers["traceparent"] = claim.job.traceparent
        self._provider, self._in_call = provider, True
        try:
            async with self._caller.post(call) as response:
                del call
                if response.status != 200:
                    body = b""
                    while len(body) < MOST_ERROR_BYTES and (more := await response.content.readany()):
                        body += more
                    raise provider.refusal(response.status, response.headers, body)
                self._tap = Tap(response, self._pacer, partial(self._consume, provider))
                await self._tap.run()
                if provider.finished and not response.content.is_eof():
                    # The end of the body is about to follow, and reading it saves the next call a TLS handshake.
                    with suppress(*CONNECTION_FAULTS):
                        async with asyncio.timeout(0.02):
                            await response.content.wait_eof()
        except CONNECTION_FAULTS as error:
            raise from_connection(error) from None
        finally:
            self._in_call = False
        try:
            return provider.end()
        finally:
            self._collect(provider, self._loop.time())

    def _consume(self, provider: Provider, data: bytes, now: float) -> bool:
        try:
            provider.feed(data)
        finally:
            self._collect(provider, now)
        return provider.finished

    def _collect(self, provider: Provider, now: float) -> None:
        journal = self.journal
        if provider.provider_data is not self._kept[0] or provider.stop is not self._kept[1]:
            self._keep(provider)
        if not provider.events:
            return
        if not self._has_output:
            self._has_output = True
            metrics.FIRST_TOKEN.labels(self._claim.job.about.upstream).observe(now - self._began)
        self._last_output = now
        journal.add(provider.events)
        provider.events.clear()
        if journal.size > self._settings.max_answer_bytes:
            raise Failure(
                "answer_too_large", f"The answer passed {self._settings.max_answer_bytes} bytes (max_answer_bytes)."
            )
        if journal.is_full and self._tap and not journal.revoked:
            self._tap.hold(True)
            journal.on_room = self._make_room

    def _keep(self, provider: Provider) -> None:
        if provider.provider_data is not self._kept[0]:
            self.journal.keep_provider_data(provider.provider_data)
        if provider.stop is not self._kept[1]:
            self.journal.keep_stop(provider.stop)
            if self.journal.revoked:
                self._stop_if_known()
        self._kept = (provider.provider_data, provider.stop)

    def _make_room(self) -> None:
        self.journal.on_room = None
        self._last_output = self._loop.time()
        if self._tap:
            self._tap.hold(False)

    def _check_timeouts(self) -> None:
        """Re-armed only when it fires, so that a token costs no timer."""
        upstream, now = self._caller.upstream, self._loop.time()
        held_back = self.journal.on_room is not None
        silence_left = upstream.silence_timeout - (0 if held_back else now - self._last_output)
        task_left = upstream.task_timeout - (now - self._began)
        if min(silence_left, task_left) > 0:
            self._timer = self._loop.call_later(min(silence_left, task_left) + 0.001, self._check_timeouts)
            return
        if task_left <= 0:
            message = f"The answer took more than {upstream.task_timeout:g} s (task_timeout)."
        else:
            message = f"The upstream gave no output for {upstream.silence_timeout:g} s (silence_timeout)."
        self._timed_out = Failure("upstream_timeout", message)
        if self._calling:
            self._calling.cancel()

    def _fields(self, **more: object) -> dict[str, object]:
        job = self._claim.job
        ids = {"taskId": self._claim.task_id.decode(), "msgId": job.about.msg_id}
        return {"fields": ids | {"tenant": job.tenant, "upstream": job.about.upstream} | more}

    def _report(self, done: Done) -> None:
        job = self._claim.job
        metrics.FINISHED.labels(job.about.upstream, done.status).inc()
        if done.usage:
            metrics.TOKENS.labels(job.tenant, job.about.upstream, "input").inc(max(done.usage.input_tokens, 0))
            metrics.TOKENS.labels(job.tenant, job.about.upstream, "output").inc(max(done.usage.output_tokens, 0))
        # An upstream's message may quote the prompt, so only the code is logged.
        if done.error:
            log.warning("task failed", extra=self._fields(code=done.error.code))
        else:
            log.info("task completed", extra=self._fields(seconds=round(self._loop.time() - self._began, 3)))
