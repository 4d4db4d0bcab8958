"""An attempt at a pass-through task, which keeps the upstream's own bytes beside the events that it reads in them."""

import re

from tokentee.events import Done
from tokentee_core.passthrough import ReplyHead
from tokentee_core.store.codec import replying
from tokentee_core.store.codec.writes import Write
from tokentee_workers.attempt.attempt import Attempt
from tokentee_workers.attempt.reply_filter import ReplyFilter
from tokentee_workers.failure import ConnectionFailure, Failure
from tokentee_workers.providers.base.framing import BLANK
from tokentee_workers.providers.base.provider import Provider
from tokentee_workers.upstream.response import Response
from tokentee_workers.writing.write_buffer import FULL

_PASSED_HEADER = re.compile(
    r"content-type|retry-after(-ms)?|([\w-]+-)?request-?id|[\w-]*ratelimit[\w-]*|openai-(processing-ms|version|model)"
    r"|x-vercel-ai-ui-message-stream"
)
_HEADER_VALUE = re.compile(r"[ -~]{0,1000}")
_ENDS_OF_EVENT = (b"\n\n", b"\r\n\r\n", b"\r\r")


class PassThrough(Attempt):
    """A stream passes in whole events, so that a gateway can add a heartbeat or an error. Any other reply passes whole.

    The reply does not depend on our reading of it. If that fails, the task fails and the bytes still pass.
    """

    _head: ReplyHead
    _held: bytearray
    _are_lines: bool | None = None
    _misread: Failure | None = None
    _is_own_ending = _was_complete = False

    def _on_reply(self, response: Response) -> None:
        super()._on_reply(response)
        call = self._claim.job.call
        assert call and self._reader
        self._reader.weight = 2  # Each read makes two writes: its bytes and its events.
        streams = call.streams or "event-stream" in response.headers.get("content-type", "")
        self._begin(response.status, response.headers, streams)
        if streams:
            self._rule_out_retry()
            if self._is_writing():
                # Under its old head, a reply that is written again looks to its readers like one that goes on.
                earlier = self._plan.earlier
                self.buffer.begin_reply((earlier and earlier.head) or self._head)
                self.buffer.add_to_reply(earlier.reply if earlier else b"")

    def _begin(self, status: int, headers: dict[str, str], streams: bool) -> None:
        passed = {
            name: self._caller.redact(value)
            for name, value in headers.items()
            if _PASSED_HEADER.fullmatch(name) and _HEADER_VALUE.fullmatch(value)
        }
        call = self._claim.job.call
        assert call
        self._head = ReplyHead(self._claim.attempt, status, passed, streams)
        self._held, self._misread = bytearray(), None
        hidden = self._caller.set_by_operator if call.by_token else ()
        kind, changes = self._prepared.kind, self._prepared.changes
        self._filter = ReplyFilter(kind, changes, hidden, self._caller.hide, drops_echo=call.by_token)

    def _feed(self, provider: Provider, data: bytes, now: float) -> bool:
        if not provider.finished:
            try:
                provider.feed(data)
            except Failure as failure:
                self._misread, provider.finished = failure, True
        if provider.complete or provider.finished or not self.buffer.reply:
            self._watchdog.last_output = now  # Other choices, or a reply that gives no events, are output too.
        if not self.buffer.reply:
            self._hold(data)
        elif not self._held and data.endswith(b"\n\n") and self._are_lines is not None:
            self._pass_events(data)
        else:
            self._pass_whole_events(provider, data)
        return False

    def _hold(self, data: bytes) -> None:
        self._held += data
        self._limit_buffer(len(self._held))

    def _pass_whole_events(self, provider: Provider, data: bytes) -> None:
        searched = max(0, len(self._held) - 3)
        self._hold(data)
        held = self._held
        if self._are_lines is None and (first := held[:64].lstrip(BLANK)[:1]):
            self._are_lines = provider.json_lines and first in b'{["'
        marks = (b"\n",) if self._are_lines else _ENDS_OF_EVENT
        if end := max((at + len(mark) for mark in marks if (at := held.rfind(mark, searched)) >= 0), default=0):
            self._held = held[end:]
            self._pass_events(bytes(held[:end]))

    def _pass_events(self, data: bytes) -> None:
        if self._seam:
            data = self._seam.reply(data, is_last=bool(self._provider and self._provider.complete))
        for sign in self._filter.signs:
            if sign in data:
                data = self._filter.events(data, are_lines=bool(self._are_lines))
                break
        if self._is_writing():
            buffer = self.buffer
            buffer.add_to_reply(self._without_keys(data) if self._misread else data)
            if buffer.size > buffer.limit or buffer.unconfirmed_bytes > FULL:
                self._limit_buffer()

    def _without_keys(self, data: bytes) -> bytes:
        return self._caller.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _leave_out_refused_field(self, failure: Failure) -> bool:
        is_ours = self._prepared.changes.drops_usage and "stream_options" in failure.message
        return is_ours and super()._leave_out_refused_field(failure)

    async def _call(self) -> Done:
        self._misread, self._is_own_ending = None, False
        try:
            return await super()._call()
        except ConnectionFailure as cut:
            # An error in the stream is an ending, whatever becomes of the connection after it.
            self._is_own_ending |= bool(
                self._misread and self._misread.code != "upstream_malformed" and self.buffer.reply
            )
            raise self._misread or cut from None

    def _end(self, provider: Provider, orderly: bool) -> Done:
        # A stream that was cut after the first choice had finished may lack the others.
        self._is_own_ending = orderly or (provider.finished and not self._misread) or self._watchdog.failure is not None
        if self._misread:
            raise self._misread
        try:
            return super()._end(provider, orderly)
        except ConnectionFailure:
            self._is_own_ending &= not self.buffer.reply
            raise

    def _can_go_on_after(self, failure: Failure) -> bool:
        """An error that the upstream sent in its stream has reached the client already."""
        return not (self._is_own_ending or self._misread) and super()._can_go_on_after(failure)

    def _before_done(self, failure: Failure | None) -> None:
        if failure and failure.reply and failure.status and failure.status >= 400:
            self._begin(failure.status, failure.reply[0], streams=False)
            self._held += failure.reply[1]
            self._is_own_ending = True
        if self._is_own_ending:
            self._write_rest(is_error=failure is not None)
        if self.buffer.reply:
            self.buffer.send_all(self.buffer.reply.close(is_own_ending=self._is_own_ending))

    def _write_rest(self, *, is_error: bool) -> None:
        rest, self._held = bytes(self._held), bytearray()
        if self.buffer.reply:
            rest = self._seam.reply(rest, is_last=True) if self._seam else rest
            rest = self._filter.events(rest, are_lines=bool(self._are_lines))
        else:
            rest = self._filter.document(rest, is_error=is_error)
            self.buffer.begin_reply(self._head)
        self.buffer.add_to_reply(self._without_keys(rest) if is_error else rest)

    def on_stop_path(self, path: str) -> None:
        super().on_stop_path(path)
        if self._stop_call:
            self._note(replying.stop_path_write(path))

    def on_complete(self, is_complete: bool) -> None:
        super().on_complete(is_complete)
        if is_complete != self._was_complete:
            self._was_complete = is_complete
            self._note(replying.completeness_write(is_complete))

    def _note(self, write: Write) -> None:
        if self.buffer.reply and self._is_writing():
            self.buffer.send_all([self.buffer.reply.keep(write)])
