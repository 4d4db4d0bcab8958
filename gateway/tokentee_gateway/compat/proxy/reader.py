"""Sends a task's reply to its caller: what Redis holds of it, and then what comes live."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee_core.errors import Unavailable
from tokentee_core.passthrough import BLOCK, ReplyHead
from tokentee_core.store import replies, tasks
from tokentee_core.store.codec import replying
from tokentee_core.store.records import Entry, ReplyEntry, ReplyPage
from tokentee_core.store.topics import reply_topic
from tokentee_gateway.compat.append_only import CANCELLED, CUT, RESTARTED
from tokentee_gateway.compat.proxy.delivery import Delivery, Framed, Plain
from tokentee_gateway.compat.stock_task import caller_of
from tokentee_gateway.fanout.feed import LONGEST_BACKLOG
from tokentee_gateway.fanout.output import Output, StreamEnded
from tokentee_gateway.http.sink import SOCKET_SINK, AsgiSink
from tokentee_gateway.routing.context import Context

_STATUS_OF = {"cancelled": 409, "invalid_request": 422, "upstream_timeout": 504, "queue_timeout": 503}
_ENDS_OF_EVENT = (b"\n", b"\r")
TICKS = 3
"""In a heartbeat."""


class Position(NamedTuple):
    """How much a transport has of a reply."""

    attempt: int = 0
    offset: int = 0


class _Restarted(Exception):
    """Another attempt has replaced the reply that the client has a part of."""


async def require_reply(context: Context, task_id: str, offset: int = 0) -> ReplyPage:
    """Refuses whoever could not have made the call. The caller has checked the channel."""
    access, page = context.access, await replies.read_reply(context.store, context.access.tenant, task_id, offset)
    access.require_upstream(page.upstream)
    if not page.caller or (access.claims and page.caller != caller_of(access)):
        raise ApiError(409, "conflict", "This task was not made by a call like this one. Use a new msgId or step.")
    return page


class ReplyReader:
    """An ASGI response. It raises ApiError only before it has sent anything.

    With a `position` it writes frames. `streams` says what the call asked for.
    """

    def __init__(
        self, context: Context, task_id: str, headers: dict[str, str], position: Position | None, streams: bool = False
    ) -> None:
        self.is_complete = False
        """It has sent the reply to its end."""
        self.was_last = False
        """No other reader of this reply is left on this gateway."""
        self._context, self._hub = context, context.hub
        self._task_id = task_id
        self._headers = headers
        self._is_framed, self._streams = position is not None, streams
        self._attempt, self._offset = position or Position()
        self._output = Output(self._hub.wake_ups, context.settings.frozen_timeout)
        self._backlog: list[Entry] | None = []
        """What has come while it was not live. None says that it must read from Redis."""
        self._backlog_size = 0
        self._live_write: Callable[[bytes], None] | None = None
        self._has_own_ending = False
        self._hides_error = False
        """The client has been told 200, and the upstream has since answered with an error."""
        self._quiet_since = time.monotonic()
        self._offset_by_then = self._offset

    def deliver(self, entries: list[Entry]) -> None:
        for entry in entries:
            if self._live_write and entry[2] == replying.reply_bytes_head(self._attempt, self._offset):
                self._offset += len(body := entry[3])
                self._delivery.is_between_events = body.endswith(_ENDS_OF_EVENT)
                self._live_write(body)
            elif not (self._live_write and entry[2] == replying.reply_block_head(self._attempt, self._offset)):
                self._put_off(entry)
        if self._live_write and not self._output.keeps_up:
            self.resync()

    def _put_off(self, entry: Entry) -> None:
        self._backlog_size += len(entry[3]) + 64
        if self._backlog is None or self._backlog_size > LONGEST_BACKLOG:
            return self.resync()
        self._backlog.append(entry)
        self._live_write = None
        return self._output.wake()

    def resync(self) -> None:
        self._backlog = self._live_write = None
        self._output.wake()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hub, access, output = self._hub, self._context.access, self._output
        with (
            hub.streaming(access, output.end, can_resume=self._is_framed),
            hub.reading(reply_topic(self._task_id), self) as feed,
        ):
            try:
                page = await require_reply(self._context, self._task_id, self._offset)
                if scope["method"] == "HEAD":
                    self.is_complete = True
                    return await Response(headers=self._headers)(scope, receive, send)
                output.open(scope.get(SOCKET_SINK) or partial(AsgiSink, receive, send))
                await self._respond(page, send)
            finally:
                self.was_last = feed.readers == [self]

    async def _respond(self, page: ReplyPage, send: Send) -> None:
        output, in_order = self._output, False
        told = (page.head or ReplyHead(self._attempt, 200, {}, True)) if self._attempt else None
        self._delivery: Delivery = (Framed if self._is_framed else Plain)(output, send, self._headers, told)
        try:
            announced = self._context.upstreams.known(page.upstream)
            self._delivery.dialect = announced.dialects.get(page.api) or self._delivery.dialect
            await self._delivery.open(self._context.settings.heartbeat)
            may_end = await self._send_all(page)
            output.sink.expect_end()
            with suppress(StreamEnded):
                await output.drained(despite_ending=True)
            in_order = may_end and output.keeps_up
        finally:
            self._live_write = None
            output.close(abort=not in_order)
        if in_order and self.is_complete and any(route.role == "join" for route in announced.routes):
            with suppress(Unavailable):
                await tasks.mark_delivered(self._context.store, self._task_id)
        if in_order:
            await send({"type": "http.response.body"})

    async def _send_all(self, page: ReplyPage) -> bool:
        """Returns whether the response may end in order."""
        delivery = self._delivery
        try:
            is_own_ending = await self._follow(page)
            self.is_complete = True
            if not is_own_ending:
                return await delivery.fail(await self._error())
            delivery.end(b"")
            return True
        except _Restarted:
            return await delivery.fail(ApiError(502, RESTARTED.code, RESTARTED.message))
        except StreamEnded:
            if not self._output.keeps_up:
                return False
            code = "shutting_down" if self._hub.closing else "token_expired"
            error = ApiError(503 if self._hub.closing else 401, CUT.code if delivery.head else code, CUT.message)
            return await delivery.cut_off(error)
        except ApiError as error:
            return await (delivery.cut_off if isinstance(error, Unavailable) else delivery.fail)(error)

    async def _error(self) -> ApiError:
        task = await self._context.read_task(self._task_id)
        if task.status == "completed":
            return ApiError(502, "upstream_cut", "The upstream's reply was cut short after its first answer.")
        error = task.error or CANCELLED
        status = error.status if error.status and 400 <= error.status < 500 else _STATUS_OF.get(error.code, 502)
        return ApiError(status, error.code, error.message)

    async def _follow(self, page: ReplyPage) -> bool:
        """Returns at the task's end, and says whether the upstream ended the reply itself."""
        while True:
            start = self._offset // BLOCK * BLOCK
            if page.head and await self._take_head(page.head):
                self._take_bytes(start, page.data)
                if page.has_more:
                    self._backlog = None
            if page.has_ended and not page.has_more:
                return page.is_own_ending and self._delivery.head is not None and not self._hides_error
            if await self._follow_live():
                return True
            page = await self._read_again()

    async def _take_head(self, head: ReplyHead) -> bool:
        """Returns whether the client is to get this reply's bytes."""
        if head.attempt != self._attempt:
            if self._offset:
                raise _Restarted
            self._attempt = head.attempt
            if self._delivery.head is None:
                await self._delivery.begin(head)
            elif head.status >= 400:
                self._hides_error = True
            elif self._is_framed:
                await self._delivery.begin(head)  # The transport needs the attempt for its position.
        return not self._hides_error

    def _take_bytes(self, start: int, data: bytes) -> None:
        if new := data[self._offset - start :]:
            self._offset += len(new)
            self._delivery.is_between_events = new.endswith(_ENDS_OF_EVENT)
            self._delivery.write(new)

    async def _follow_live(self) -> bool:
        """Returns True at the reply's own ending, and False if it has to read from Redis."""
        while True:
            await self._output.drained()
            if self._backlog is None:
                return False
            if not self._backlog:
                self._backlog_size = 0
                self._live_write = self._delivery.write if self._attempt and not self._hides_error else None
                await self._wait(self._context.settings.heartbeat / TICKS)
                continue
            entries, self._backlog = self._backlog, []
            for _, _, head, body in entries:
                if (has_ended := await self._take(replying.parse_reply_entry(head, body))) is not None:
                    return has_ended

    async def _take(self, entry: ReplyEntry) -> bool | None:
        """Returns None to go on, and otherwise what `_follow_live` is to return."""
        if entry.head:
            await self._take_head(entry.head)
            return None
        if entry.ends_task:
            return self._has_own_ending
        if entry.attempt < self._attempt or self._hides_error:
            return None
        if entry.attempt > self._attempt or entry.offset > self._offset:
            return False
        self._take_bytes(entry.offset, entry.data)
        self._has_own_ending = entry.is_own_ending
        return None

    async def _read_again(self) -> ReplyPage:
        """Waits out an outage of Redis."""
        context = self._context
        while True:
            await self._output.drained()
            self._backlog, self._backlog_size, self._live_write = [], 0, None
            with suppress(Unavailable):
                return await replies.read_reply(
                    context.store, context.access.tenant, self._task_id, self._offset, in_bulk=True
                )
            await asyncio.sleep(random.uniform(0.1, 0.5))
            await self._wait(0)

    async def _wait(self, seconds: float) -> None:
        await self._output.wait(seconds)
        now = time.monotonic()
        if self._offset != self._offset_by_then:
            self._quiet_since, self._offset_by_then = now, self._offset
        elif now - self._quiet_since >= self._context.settings.heartbeat * (TICKS - 0.5) / TICKS:
            self._quiet_since = now
            await self._delivery.keep_alive(self._streams)
