"""One attempt at a task: calls the upstream and writes what comes back into a journal."""

import asyncio
import logging
import random
from contextlib import suppress
from typing import Any

import aiohttp
from msgspec import Raw

from tokentee.events import Done, Snapshot, Start
from tokentee.settings import Settings
from tokentee.store.work import Claim
from tokentee_workers import metrics
from tokentee_workers.caller import CONNECTION_FAULTS, Call, Caller
from tokentee_workers.failure import Failure, from_connection
from tokentee_workers.journal import FULL, Journal
from tokentee_workers.pacer import Pacer
from tokentee_workers.providers.base import Provider
from tokentee_workers.tap import Tap
from tokentee_workers.watchdog import Watchdog

log = logging.getLogger(__name__)

LONGEST_RETRY_WAIT = 60
WAIT_FOR_STOP_ID = 30
WAIT_AFTER_COMPLETION = 5
"""For usage, a late error or moderated text, from an upstream that has said it is complete but keeps the body open."""


class Relay:
    def __init__(self, claim: Claim, journal: Journal, caller: Caller, pacer: Pacer, settings: Settings) -> None:
        self.journal = journal
        self._claim = claim
        self._caller = caller
        self._pacer = pacer
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._watchdog = Watchdog(caller.upstream)
        self._call: Call | None = None
        """Dropped once there can be no retry, since a request may be megabytes."""
        self._has_output = False
        self._provider: Provider | None = None
        self._provider_data: dict[str, Any] | None = None
        self._tap: Tap | None = None
        self._calling: asyncio.Task[Done] | None = None
        self._sent = False
        self._stop: dict[str, Any] | None = None
        """Set if this call needs a stop call, which can be made once it has a `path`."""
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
                self.journal.add([done])
                self._report(done)
        await self.journal.stored()

    def revoke(self) -> None:
        """The task was cancelled, or is no longer this worker's."""
        if self.journal.revoked:
            return
        self.journal.revoked = True
        if self._calling and self._stop and self._sent:
            self._loop.call_later(WAIT_FOR_STOP_ID, self._calling.cancel)
            self._make_room()
            self._stop_if_known()
        elif self._calling:
            self._calling.cancel()

    def _stop_if_known(self) -> None:
        async def stop(handle: dict[str, Any], calling: asyncio.Task[Done]) -> None:
            # Older Dify releases notice a stop only while the stream is open, so it is closed afterwards.
            if await self._caller.stop(handle):
                self.journal.keep_stop(None)
            calling.cancel()

        if self._calling and self._stop and "path" in self._stop and not self._stopping:
            self._stopping = asyncio.create_task(stop(self._stop, self._calling))

    async def _answer(self) -> Done:
        calling = self._calling = asyncio.create_task(self._call_with_retries())
        self._watchdog.start(calling.cancel)
        try:
            await asyncio.wait([calling])
        finally:
            calling.cancel()
            self._watchdog.stop()
        try:
            done = self._interrupted() if calling.cancelled() else calling.result()
        except Failure as failure:
            failure.__traceback__ = None
            done = Done("failed", error=self._caller.error(failure))
        except Exception as error:
            # Its message could quote the request or a key.
            cause = type(error).__name__
            log.error("cannot call an upstream: %s", cause, extra=self._fields())
            done = Done("failed", error=self._caller.error(Failure("internal_error", f"The worker met {cause}.")))
        # Tracebacks refer back to this relay, and a cycle would keep the answer until a full collection.
        del calling
        self._calling = self._call = None
        if provider := self._provider:
            provider.wrap_up()
            done.usage, done.provider_data = provider.usage, provider.provider_data
        return done

    def _interrupted(self) -> Done:
        if self._provider and self._provider.complete:
            return self._end(self._provider, orderly=False)
        raise self._watchdog.failure or Failure("cancelled", "The task was cancelled.")

    async def _call_with_retries(self) -> Done:
        upstream, job = self._caller.upstream, self._claim.job
        self._call = self._caller.call(self._claim.task_id.decode(), job)
        self._stop, job.request = self._call.stop, Raw()
        retries = 0
        while True:
            try:
                return await self._try()
            except Failure as failure:
                wait = failure.retry_after or random.uniform(0.25, 0.5) * 2 ** min(retries, 5)
                if not self._may_repeat(failure) or retries >= upstream.retries or wait > LONGEST_RETRY_WAIT:
                    raise
            retries += 1
            metrics.RETRIES.labels(job.about.upstream).inc()
            await asyncio.sleep(wait)

    def _may_repeat(self, failure: Failure) -> bool:
        if not self._call or not failure.transient or self.journal.revoked:
            return False
        # A call that outlives its socket may be running, unless the upstream answered with an error.
        may_be_running = self._stop is not None and failure.status is None
        return failure.refused or (self._caller.upstream.restarts and not may_be_running)

    async def _try(self) -> Done:
        assert self._call
        provider = self._caller.provider(self._caller.upstream, self._settings.max_event_bytes, self.journal.message)
        self._provider = provider
        try:
            async with self._caller.post(self._call, self._on_send) as response:
                if not 200 <= response.status < 300:
                    raise await self._caller.refusal(response)
                await self._read(provider, response)
        except CONNECTION_FAULTS as error:
            error.__traceback__ = None
            if not provider.complete:
                raise from_connection(error) from None
            return self._end(provider, orderly=False)
        finally:
            self._sent = False
        return self._end(provider, orderly=True)

    def _on_send(self) -> None:
        self._sent = True

    async def _read(self, provider: Provider, response: aiohttp.ClientResponse) -> None:
        self._tap = Tap(response, self._pacer, self._consume)
        try:
            await self._tap.run()
        finally:
            self._tap = None
        if provider.finished and not response.content.is_eof():
            # The end of the body is about to follow, and reading it saves the next call a TLS handshake.
            with suppress(*CONNECTION_FAULTS):
                async with asyncio.timeout(0.02):
                    await response.content.wait_eof()

    def _end(self, provider: Provider, orderly: bool) -> Done:
        try:
            return provider.end(orderly)
        finally:
            provider.finished = True
            self._collect(provider, self._loop.time())

    def _consume(self, data: bytes, now: float) -> bool:
        provider = self._provider
        assert provider
        try:
            provider.feed(data)
        finally:
            self._collect(provider, now)
        return provider.finished

    def _collect(self, provider: Provider, now: float) -> None:
        journal = self.journal
        if provider.has_news:
            self._take_news(provider)
        if not provider.events:
            return
        if not self._has_output:
            self._has_output, self._call = True, None
            metrics.FIRST_TOKEN.labels(self._claim.job.about.upstream).observe(now - self._watchdog.began)
        self._watchdog.last_output = now
        journal.add(provider.events)
        provider.events.clear()
        if journal.size > self._settings.max_answer_bytes:
            raise Failure(
                "answer_too_large", f"The answer passed {self._settings.max_answer_bytes} bytes (max_answer_bytes)."
            )
        if journal.pending_bytes > FULL and self._tap and not journal.revoked:
            self._tap.hold(True)
            self._watchdog.held = True
            journal.on_room = self._make_room

    def _take_news(self, provider: Provider) -> None:
        provider.has_news = False
        if self._stop and provider.stop_path and "path" not in self._stop:
            self._stop["path"], self._call = provider.stop_path, None
            self.journal.keep_stop(self._stop)
            if self.journal.revoked:
                self._stop_if_known()
        if provider.finished:  # `done` is about to carry the rest.
            return
        if provider.provider_data != self._provider_data:
            self._provider_data = provider.provider_data
            self.journal.keep_provider_data(provider.provider_data)
        if provider.complete:
            self._call = None
            self._watchdog.allow_silence(WAIT_AFTER_COMPLETION)

    def _make_room(self) -> None:
        self.journal.on_room = None
        self._watchdog.held, self._watchdog.last_output = False, self._loop.time()
        if self._tap:
            self._tap.hold(False)

    def _fields(self, **more: object) -> dict[str, object]:
        job = self._claim.job
        ids = {"taskId": self._claim.task_id.decode(), "msgId": job.about.msg_id}
        return {"fields": ids | {"tenant": job.tenant, "upstream": job.about.upstream} | more}

    def _report(self, done: Done) -> None:
        job = self._claim.job
        metrics.FINISHED.labels(job.about.upstream, done.status).inc()
        if done.usage:
            metrics.TOKENS.labels(job.tenant, job.about.upstream, "input").inc(done.usage.input_tokens)
            metrics.TOKENS.labels(job.tenant, job.about.upstream, "output").inc(done.usage.output_tokens)
        # An upstream's message may quote the prompt, so only the code is logged.
        if done.error:
            log.warning("task failed", extra=self._fields(code=done.error.code))
        else:
            seconds = round(self._loop.time() - self._watchdog.began, 3)
            log.info("task completed", extra=self._fields(seconds=seconds))
