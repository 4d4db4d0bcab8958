"""One open event stream. It catches up from Redis, then stays in a group until it falls behind."""

import random
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee_core.budget import Loan
from tokentee_core.errors import Unavailable, task_not_found
from tokentee_core.store.catch_up import catch_up
from tokentee_core.store.records import CatchUp
from tokentee_core.store.tasks import mark_delivered
from tokentee_core.store.transcripts import Rewritten
from tokentee_gateway import metrics
from tokentee_gateway.auth.access import Access
from tokentee_gateway.capacity import Busy
from tokentee_gateway.fanout.cursor import Cursor
from tokentee_gateway.fanout.feed import Backlog
from tokentee_gateway.fanout.format import OutputFormat
from tokentee_gateway.fanout.group import Subgroup
from tokentee_gateway.fanout.hub import Hub
from tokentee_gateway.fanout.output import Output, StreamEnded
from tokentee_gateway.fanout.position import Position
from tokentee_gateway.fanout.replay import replay
from tokentee_gateway.http.responses import start_response, stream_headers
from tokentee_gateway.http.sink import SOCKET_SINK, AsgiSink

WRITTEN_AGAIN_WITHIN = 2
"""Workers write again what a failover has lost. A snapshot before that would take words back for a moment."""
_START = Cursor()


class Viewer:
    """An ASGI response. It raises ApiError only before it has sent anything."""

    def __init__(
        self,
        hub: Hub,
        access: Access,
        topic: str,
        format: OutputFormat,
        cursor: Cursor = _START,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.subgroup: Subgroup | None = None
        self._hub = hub
        self._access = access
        self._topic = topic
        self._cursor = cursor
        self._headers = headers
        self._position = Position(format)
        self._backlog = Backlog()
        self._output = Output(hub.wake_ups, hub.settings.frozen_timeout)
        self._complete = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._watch(scope, receive, send)
        except ApiError as error:
            # A client that has just submitted needs its taskId all the same.
            error.headers = {**(error.headers or {}), **(self._headers or {})}
            raise

    async def _watch(self, scope: Scope, receive: Receive, send: Send) -> None:
        hub = self._hub
        with hub.streaming(self._access, self._output.end, can_resume=self._position.format.resumable):
            self._feed = hub.enter(self._topic)
            try:
                await self._respond(scope, receive, send)
            finally:
                self._feed.backlogs.pop(self._backlog, None)
                hub.leave(self._feed, complete=self._complete)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        missing = await self._find_missing()
        if missing is None:
            raise task_not_found()
        if self._feed.is_task and any(part.ended and self._cursor == Cursor(part.ended) for part in missing.slices):
            self._complete = True
            return await Response(status_code=204)(scope, receive, send)
        if self._cursor != _START:
            metrics.RESUMES.labels("log" if missing.resumable else "snapshot").inc()
        headers = self._position.format.headers | stream_headers(self._hub.settings.heartbeat)
        await start_response(send, 200, {**headers, **(self._headers or {})})
        if scope["method"] == "HEAD":
            return await send({"type": "http.response.body"})
        self._output.open(scope.get(SOCKET_SINK) or partial(AsgiSink, receive, send))
        if missing.end <= self._cursor.after:
            self._output.write(self._position.format.preamble)
        # An idle viewer must keep nothing of its replay, so that is handed on in a list which is then emptied.
        first, ended_cleanly = [missing], False
        del missing, headers
        try:
            with suppress(StreamEnded):
                await self._stream(first)
            ended_cleanly = await self._finish()
        finally:
            self._step_out_of_group()
            self._output.close(abort=not ended_cleanly)
        if ended_cleanly and self._complete and self._position.format.notes_delivery:
            with suppress(Unavailable):
                await mark_delivered(self._hub.store, self._topic)
        return await send({"type": "http.response.body"}) if ended_cleanly else None

    async def _stream(self, first: list[CatchUp]) -> None:
        output = self._output
        while True:
            with suppress(Unavailable, Rewritten, Busy):
                if not await self._catch_up(first.pop() if first else await self._find_missing_again()):
                    continue
                while self.subgroup and output.keeps_up and not output.ending:
                    await output.wait(None)
                self._step_out_of_group()
            if self._complete:
                return
            await output.drained()

    async def _find_missing(self) -> CatchUp | None:
        """Also has Redis send this gateway the topic's notices from here on."""
        self._feed.backlogs.pop(self._backlog, None)
        self._backlog = Backlog()
        self._feed.backlogs[self._backlog] = None
        store, cursor, whole = self._hub.store, self._cursor, self._position.format.by_snapshot
        span = cursor.after, None if whole else cursor.upto
        return await catch_up(store, self._access.tenant, self._topic, *span, whole)

    async def _find_missing_again(self) -> CatchUp:
        """Waits out an outage of Redis, with heartbeats for the client."""
        last_write = time.monotonic()
        while True:
            await self._output.drained()
            with suppress(Unavailable):
                async with self._hub.catch_ups:
                    if not (partition := self._hub.store.partition_of(self._topic)).fault:
                        missing = await self._find_missing() or CatchUp(False, 0, False, [])
                        if missing.resumable or partition.has_been_steady_for(WRITTEN_AGAIN_WITHIN):
                            return missing
            if time.monotonic() - last_write > self._hub.settings.heartbeat - 1:
                last_write = time.monotonic()
                self._output.write(self._position.format.heartbeat)
            await self._output.wait(random.uniform(0.1, 0.5))

    async def _catch_up(self, missing: CatchUp) -> bool:
        """Returns whether it got to the present, and so has joined a group or is complete."""
        position, feed, output = self._position, self._feed, self._output
        ends_in_the_past = missing.resumable and self._cursor.upto is not None and not position.format.by_snapshot
        with Loan(self._hub.capacity.replies, self._access.account) as memory:
            partition = self._hub.store.partition_of(self._topic)
            async for data, cursor in replay(partition, missing, self._cursor, position, memory):
                self._cursor = cursor
                output.write(data)
                if not output.keeps_up:
                    await output.drained()
        is_current = not (self._backlog.has_gap or ends_in_the_past)
        feed.backlogs.pop(self._backlog, None)
        if is_current and self._backlog.entries:
            output.write(position.advance(self._backlog.entries) + position.format.flush())
            self._backlog.entries = []
        self._cursor = Cursor(int(position.last_id or 0))
        self._complete = feed.is_task and not position.unfinished
        if is_current and not self._complete:
            feed.join(self, output.sink.write, position)
        return is_current or self._complete

    def leave_group(self, position: Position | None) -> None:
        if position:
            self._position, self._cursor = position, Cursor(int(position.last_id or 0))
        else:
            self._complete = True
        self._output.wake()

    def _step_out_of_group(self) -> None:
        if self.subgroup:
            group = self.subgroup.group
            self._output.write_framed(group.remove(self, self.subgroup))
            if not self._output.sink.gone:
                self.leave_group(group.position.copy())

    async def _finish(self) -> bool:
        """Returns whether the client has taken everything."""
        output = self._output
        self._step_out_of_group()
        if output.sink.gone or (output.sink.paused and not self._complete):
            return False
        if not self._complete:
            output.write(self._position.format.cut_off())
        output.sink.expect_end()
        with suppress(StreamEnded):
            await output.drained(despite_ending=True)
        return output.keeps_up
