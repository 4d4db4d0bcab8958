"""Sends what all of a client's answers have pending, in one request at a time, and listens for their ends."""

import asyncio
import random
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from tokentee.client.publishing.outgoing import BATCH_BYTES, Batch, Outgoing
from tokentee.client.retry import FAILURES, as_api_error, is_passing
from tokentee.client.transport import Transport
from tokentee.errors import ApiError
from tokentee.published import MOST_BATCHES, MOST_EVENTS, BatchReply, Progress

KEEP_ALIVE_EVERY = 1
REQUEST_BYTES = 1 << 18
ANSWER_WITHIN = 4
"""A gateway that hangs has to be given up on well within its publisher_timeout."""
SLOWEST_LINE = 100_000
"""In bytes a second."""
WAIT_FOR_END = 20


async def _unless_cancelled(outgoing: Outgoing, event: asyncio.Event) -> None:
    """Waits for the event. If the wait is cancelled, the task fails."""
    try:
        await event.wait()
    except BaseException:
        outgoing.fail(ApiError(409, "publisher_error", "The publishing code was cancelled before it began."))
        raise


class Sender:
    def __init__(self, http: Transport) -> None:
        self._http = http
        self._heads: dict[Outgoing, bytes] = {}
        """For each open answer, what its batches start with."""
        self._due: dict[Outgoing, None] = {}
        self._is_sending = self._is_keeping_alive = False
        self._background: set[asyncio.Task[None]] = set()

    async def begin(self, task_id: str) -> Outgoing:
        """Makes this the task's only publisher, or raises ApiError."""
        outgoing, name = Outgoing(task_id, self._flush), secrets.token_hex(8)
        self._heads[outgoing] = b'{"taskId":"%b","publisher":"%b","batch":' % (task_id.encode(), name.encode())
        self._flush(outgoing)
        await _unless_cancelled(outgoing, outgoing.answered)
        if outgoing.error:
            raise outgoing.error
        self._start(self._listen(outgoing))
        if not self._is_keeping_alive:
            self._is_keeping_alive = True
            self._start(self._keep_alive())
        return outgoing

    async def begin_in_turn(self, task_id: str) -> Outgoing:
        outgoing = await self.begin(task_id)
        await _unless_cancelled(outgoing, outgoing.has_turn)
        return outgoing

    async def close(self) -> None:
        """An answer that is still open is failed."""
        answers = list(self._heads)
        for outgoing in answers:
            if not (outgoing.has_ending or outgoing.is_over.is_set()):
                outgoing.fail(ApiError(409, "publisher_error", "The publisher's client was closed."))
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WITHIN):
                for outgoing in answers:
                    await outgoing.is_over.wait()
        for outgoing in answers:
            outgoing.end("failed", ApiError(503, "unreachable", "The client was closed before the task had ended."))
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _flush(self, outgoing: Outgoing) -> None:
        if not outgoing.is_in_flight:
            self._due[outgoing] = None
            if not self._is_sending:
                self._is_sending = True
                self._start(self._send_due())

    async def _keep_alive(self) -> None:
        while self._heads:
            await asyncio.sleep(KEEP_ALIVE_EVERY)
            for outgoing in list(self._heads):
                self._flush(outgoing)
        self._is_keeping_alive = False

    async def _send_due(self) -> None:
        try:
            while self._due:
                if batches := self._take_due():
                    await self._send(batches)
        finally:
            self._is_sending = False

    def _take_due(self) -> dict[Outgoing, Batch]:
        """Other answers' tokens must not wait for a large batch, or an ending, which waits for Redis's replicas."""
        batches: dict[Outgoing, Batch] = {}
        endings: dict[Outgoing, Batch] = {}
        size = count = 0
        for outgoing in list(self._due):
            if outgoing.is_over.is_set():
                del self._due[outgoing]
                self._heads.pop(outgoing, None)
                continue
            batch = outgoing.next_batch()
            taken = len(batches) + len(endings)
            if size > REQUEST_BYTES or count + batch.event_count > MOST_EVENTS or taken == MOST_BATCHES:
                break
            del self._due[outgoing]
            outgoing.is_in_flight = True
            if len(batch.events) >= BATCH_BYTES:
                self._start(self._send({outgoing: batch}))
            else:
                (endings if outgoing.has_ending else batches)[outgoing] = batch
                size, count = size + len(batch.events), count + batch.event_count
        if endings:
            self._start(self._send(endings))
        return batches

    async def _send(self, batches: dict[Outgoing, Batch]) -> None:
        items = [
            b'%b%d,"events":[%b]}' % (self._heads[each], batch.number, batch.events) for each, batch in batches.items()
        ]
        body = b"[%b]" % b",".join(items)
        try:
            replies = await self._http.call_once(
                "POST", "/v1/events", list[BatchReply], body, seconds=ANSWER_WITHIN + len(body) / SLOWEST_LINE
            )
        except FAILURES as failure:
            error = as_api_error(self._http.url, failure)
            if is_passing(failure):
                self._retry(list(batches), error)
            elif len(batches) > 1:  # The fault may be that of one alone.
                await asyncio.gather(*(self._send({outgoing: batch}) for outgoing, batch in batches.items()))
            else:
                self._refused(next(iter(batches)), error)
            return
        for outgoing, reply in zip(batches, replies, strict=True):
            self._answered(outgoing, reply)

    def _answered(self, outgoing: Outgoing, reply: BatchReply) -> None:
        if (refused := reply.refused) and refused.code != "batch_gap":
            error = ApiError(refused.status or 500, refused.code, refused.message)
            return self._retry([outgoing], error) if is_passing(error) else self._refused(outgoing, error)
        outgoing.failing_since = None
        outgoing.hear(reply.status or "running", reply.error)
        if outgoing.status == "running":
            outgoing.confirm(reply.batch or 0)
        outgoing.answered.set()
        return self._release(outgoing)

    def _refused(self, outgoing: Outgoing, error: ApiError) -> None:
        if error.status in (400, 413, 422):
            outgoing.abandon(error)
        else:
            outgoing.end("failed", error)
        self._release(outgoing)

    def _retry(self, answers: list[Outgoing], error: ApiError) -> None:
        now = time.monotonic()
        for outgoing in answers:
            outgoing.failing_since = outgoing.failing_since or now
            if now - outgoing.failing_since >= self._http.retry_for:
                outgoing.end("failed", error)
        # The wait stays short, since a gateway that is back soon takes silence for a lost publisher.
        asyncio.get_running_loop().call_later(random.uniform(0.1, 0.5), self._send_again, answers)

    def _send_again(self, answers: list[Outgoing]) -> None:
        for outgoing in answers:
            outgoing.is_in_flight = False
            self._flush(outgoing)

    def _release(self, outgoing: Outgoing) -> None:
        outgoing.is_in_flight = False
        if outgoing.has_more or outgoing.is_over.is_set():
            self._flush(outgoing)

    async def _listen(self, outgoing: Outgoing) -> None:
        path = f"/v1/tasks/{outgoing.task_id}/status"
        while not outgoing.is_over.is_set():
            began = time.monotonic()
            try:
                query, seconds = {"wait": str(WAIT_FOR_END)}, WAIT_FOR_END + ANSWER_WITHIN
                progress = await self._http.call_once("GET", path, Progress, query=query, seconds=seconds)
                outgoing.hear(progress.status, progress.error)
            except FAILURES:
                self._flush(outgoing)  # The reply to a batch says what has become of the task.
            if time.monotonic() - began < 1 and not outgoing.is_over.is_set():
                await asyncio.sleep(random.uniform(0.1, 0.5))
