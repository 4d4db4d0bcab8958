"""One open event stream. It reads the log until it is up to date, then joins an audience until it falls behind."""

import asyncio
import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokentee.errors import ApiError, Unavailable, task_not_found
from tokentee.store.reading import Plan, Rewritten, plan
from tokentee_gateway import metrics
from tokentee_gateway.access import Access
from tokentee_gateway.formats.base import Format
from tokentee_gateway.live.audience import Cohort
from tokentee_gateway.live.cursor import Cursor
from tokentee_gateway.live.feed import Backlog
from tokentee_gateway.live.hub import Hub
from tokentee_gateway.live.outlet import OUTLET, AsgiOutlet, Outlet, chunk
from tokentee_gateway.live.reading import Reading
from tokentee_gateway.live.replay import replay

UNBUFFERED = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
_START = Cursor()


class _Ended(Exception):
    """The stream ends before `done`."""


class Viewer:
    """An ASGI response. It raises ApiError only before it has sent anything."""

    def __init__(
        self,
        hub: Hub,
        access: Access,
        topic: str,
        format: Format,
        cursor: Cursor = _START,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.cohort: Cohort | None = None
        self._hub = hub
        self._access = access
        self._topic = topic
        self._cursor = cursor
        self._headers = headers
        self._reading = Reading(format)
        self._backlog = Backlog()
        self._complete = self._ending = False
        self._woken: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._watch(scope, receive, send)
        except ApiError as error:
            error.headers = self._headers  # A client that has just submitted needs its taskId all the same.
            raise

    async def _watch(self, scope: Scope, receive: Receive, send: Send) -> None:
        hub = self._hub
        accounts = hub.room_for(self._access)
        hub.viewers.update(accounts)
        self._feed = hub.enter(self._topic)
        hub.enders[self.end] = None
        expires = self._access.expires
        expiry = asyncio.get_running_loop().call_later(expires - time.time(), self.end) if expires else None
        try:
            await self._respond(scope, receive, send)
        finally:
            if expiry:
                expiry.cancel()
            del hub.enders[self.end]
            self._feed.backlogs.pop(self._backlog, None)
            hub.leave(self._feed, complete=self._complete)
            for account in accounts:
                hub.viewers[account] -= 1
                if not hub.viewers[account]:
                    del hub.viewers[account]

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = await self._plan()
        if found is None:
            raise task_not_found()
        if (
            self._feed.is_task
            and found.slices
            and found.slices[0].ended
            and self._cursor == Cursor(found.slices[0].ended)
        ):
            self._complete = True
            return await Response(status_code=204)(scope, receive, send)
        if self._cursor != _START:
            metrics.RESUMES.labels("log" if found.held else "snapshot").inc()
        headers = {**self._reading.format.headers, **UNBUFFERED, **(self._headers or {})}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw})
        if scope["method"] == "HEAD":
            return await send({"type": "http.response.body"})
        direct = scope.get(OUTLET)
        self._outlet: Outlet = direct(self._wake) if direct else AsgiOutlet(self._wake, receive, send)
        if all(part.last <= self._cursor.after for part in found.slices):
            self._write(self._reading.format.greeting)
        plans, ended_cleanly = [found], False
        del found, headers, raw  # An idle viewer keeps nothing of its replay.
        try:
            with suppress(_Ended):
                await self._stream(plans)
            ended_cleanly = await self._finish()
        finally:
            self._step_out()
            self._outlet.close(abort=not ended_cleanly)
            del self._outlet  # It refers back to us, and a cycle would wait for a full collection.
        return await send({"type": "http.response.body"}) if ended_cleanly else None

    async def _stream(self, plans: list[Plan]) -> None:
        while True:
            with suppress(Unavailable, Rewritten):
                if not await self._catch_up(plans.pop() if plans else await self._plan_again()):
                    continue
                while self.cohort and not (self._ending or self._outlet.paused or self._outlet.gone):
                    await self._wait(None)
                self._step_out()
            if self._complete:
                return
            await self._drained()

    async def _plan(self) -> Plan | None:
        """Also has Redis send this gateway the topic's notices from here on."""
        self._feed.backlogs.pop(self._backlog, None)
        self._backlog = Backlog()
        self._feed.backlogs[self._backlog] = None
        store, cursor, whole = self._hub.store, self._cursor, self._reading.format.whole
        upto = None if whole else cursor.upto
        return await plan(store, self._access.tenant, self._topic, cursor.after, upto, whole=whole, reader=store.member)

    async def _plan_again(self) -> Plan:
        spoke = time.monotonic()
        while True:
            await self._drained()
            with suppress(Unavailable):
                async with self._hub.catch_ups:
                    if not self._hub.store.partition_of(self._topic).fault:
                        return await self._plan() or Plan(False, [])
            if time.monotonic() - spoke > self._hub.settings.heartbeat - 1:
                spoke = time.monotonic()
                self._write(self._reading.format.heartbeat)
            await self._wait(random.uniform(0.1, 0.5))

    async def _catch_up(self, found: Plan) -> bool:
        """Returns whether it got to the head of the stream."""
        reading, feed = self._reading, self._feed
        had_end = found.held and self._cursor.upto is not None and not reading.format.whole
        async for data, self._cursor in replay(self._hub.store.partition_of(self._topic), found, self._cursor, reading):  # noqa: B020
            self._write(data)
            if self._outlet.paused or self._outlet.gone:
                await self._drained()
        at_head = self._backlog.whole and not had_end
        feed.backlogs.pop(self._backlog, None)
        if at_head and self._backlog.entries:
            self._write(reading.advance(self._backlog.entries) + reading.format.flush())
            self._backlog.entries = []
        self._cursor = Cursor(int(reading.position or 0))
        self._complete = feed.is_task and not reading.open
        if at_head and not self._complete:
            feed.join(self, self._outlet.write, reading)
        return at_head or self._complete

    def dismiss(self, reading: Reading | None) -> None:
        if reading:
            self._reading, self._cursor = reading, Cursor(int(reading.position or 0))
        else:
            self._complete = True
        self._wake()

    def _step_out(self) -> None:
        if self.cohort:
            audience = self.cohort.audience
            owed = audience.remove(self, self.cohort)
            if owed and not self._outlet.gone:
                with suppress(RuntimeError):
                    self._outlet.write(owed)
            if not self._outlet.gone:
                self.dismiss(audience.reading.fork())

    def end(self) -> None:
        """The gateway shuts down, or the token has expired."""
        self._ending = True
        self._wake()

    async def _finish(self) -> bool:
        outlet = self._outlet
        self._step_out()
        if outlet.gone or (outlet.paused and not self._complete):
            return False
        if not self._complete:
            self._write(self._reading.format.farewell())
        outlet.expect_end()
        with suppress(_Ended):
            await self._drained(despite_ending=True)
        return not (outlet.paused or outlet.gone)

    async def _drained(self, *, despite_ending: bool = False) -> None:
        """Waits for a slow client to take what was written. Raises _Ended for one that is gone or frozen."""
        outlet, unsent, deadline = self._outlet, math.inf, 0.0
        while not (outlet.gone or (self._ending and not despite_ending)):
            if not outlet.paused:
                return
            now = time.monotonic()
            if self._ending:
                deadline = min(deadline or math.inf, now + 1)
            elif outlet.unsent() < unsent:
                unsent, deadline = outlet.unsent(), now + self._hub.settings.frozen_timeout
            if now >= deadline:
                break
            await self._wait(deadline - now + 0.002)
        raise _Ended

    def _write(self, data: bytes) -> None:
        if data and not self._outlet.gone:
            try:
                self._outlet.write(chunk(data))
            except RuntimeError:  # uvloop refuses a socket that has just closed.
                self._outlet.gone = True

    async def _wait(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        self._woken = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, self._wake)
        try:
            await self._woken
        finally:
            if timer:
                timer.cancel()

    def _wake(self) -> None:
        self._hub.wakings.admit(self._resume)

    def _resume(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)
