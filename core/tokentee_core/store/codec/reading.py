"""The scripts that read tasks, and the format of a transcript."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from tokentee_core.announcement import Announcement
from tokentee_core.entries import FRAGMENT
from tokentee_core.store.codec.appending import history_in
from tokentee_core.store.codec.script import Argument, ScriptCall, flag, sized_task, unchanged
from tokentee_core.store.records import (
    About,
    CatchUp,
    LatestTask,
    Overview,
    Profile,
    Queue,
    Record,
    SizedTask,
    Slice,
    SliceQuery,
    StoredTask,
    Survey,
    Upstreams,
)

_decode_about = msgspec.json.Decoder(About).decode


def channel_of(task_id: str) -> ScriptCall[str | None]:
    return ScriptCall("channel_of", (task_id,), lambda reply: reply and reply.decode())


def list_channel(
    channel: str, after: str, count: int, unfinished: bool, newest_first: bool
) -> ScriptCall[list[SizedTask]]:
    arguments = channel, after, count, flag(unfinished), flag(newest_first)
    return ScriptCall("list_channel", arguments, lambda rows: [sized_task(*row) for row in rows])


def list_latest(channel: str) -> ScriptCall[tuple[int, list[LatestTask]]]:
    def decode(reply: Any) -> tuple[int, list[LatestTask]]:
        found = [
            LatestTask(
                task_id.decode(), _decode_about(about), status.decode(), int(created), int(ended), *map(bool, flags)
            )
            for task_id, about, status, created, ended, *flags in reply[1]
        ]
        return int(reply[0]), sorted(found, key=lambda task: task.created, reverse=True)

    return ScriptCall("list_latest", (channel,), decode)


def mark_delivered(task_id: str) -> ScriptCall[None]:
    return ScriptCall("mark_delivered", (task_id,), unchanged)


def _or_now(event_id: int | None) -> Argument:
    return "+" if event_id is None else event_id


def catch_up(
    tenant: str, task_id: str, gateway: str, after: int, upto: int | None, whole: bool, most_bytes: int
) -> ScriptCall[CatchUp | None]:
    def decode(reply: Any) -> CatchUp | None:
        if not reply or len(reply) == 1:  # Redis has evicted the log of an unfinished task.
            return None
        part = _slice(reply[1])
        return CatchUp(bool(reply[0]), part.last, True, [part])

    return ScriptCall("catch_up", (tenant, task_id, gateway, after, _or_now(upto), flag(whole), most_bytes), decode)


def watch(gateway: str, topic: str, starts: bool, cursor: bytes) -> ScriptCall[bytes]:
    return ScriptCall("watch", (gateway, topic, flag(starts), cursor), unchanged)


def survey(
    topic: str, after: int, upto: int | None, since: int | None, with_latest: bool, cursor: bytes
) -> ScriptCall[Survey]:
    def decode(reply: Any) -> Survey:
        upto, since, cursor, holds_after, last, oldest, newest, channel = reply
        return Survey(int(upto), int(since), cursor, bool(holds_after), int(last), int(oldest), int(newest), channel)

    return ScriptCall("survey", (topic, after, _or_now(upto), _or_now(since), flag(with_latest), cursor), decode)


def read_slices(query: SliceQuery, most_bytes: int) -> ScriptCall[tuple[list[Slice], SliceQuery | None]]:
    def decode(reply: Any) -> tuple[list[Slice], SliceQuery | None]:
        return list(map(_slice, reply[0])), reply[1] and query._replace(created_after=int(reply[1]))

    fields = [flag(value) if isinstance(value, bool) else value for value in query]
    return ScriptCall("read_slices", (*fields, most_bytes), decode)


def read_tasks(
    tenant: str, task_ids: Sequence[str], watching: bool, most_bytes: int
) -> ScriptCall[tuple[int, list[StoredTask]]]:
    def decode(reply: Any) -> tuple[int, list[StoredTask]]:
        return reply[0], [
            StoredTask(_slice(part), status.decode(), int(attempt), provider_data, history_in(history))
            for part, status, attempt, provider_data, history in reply[1]
        ]

    return ScriptCall("read_tasks", (tenant, flag(watching), most_bytes, *task_ids), decode)


def _slice(row: list[Any]) -> Slice:
    task_id, about, created, ended, last, logged, *stretch = row
    return Slice(task_id, _decode_about(about), int(created), int(ended), int(last), bool(logged), *stretch)


def read_transcript(part: Slice, start: int, stop: int) -> ScriptCall[bytes]:
    return ScriptCall("read_transcript", (part.task_id, part.last, start, stop - 1), lambda reply: reply or b"")


class UnreadableRecord(Exception):
    pass


class RecordParser:
    """Cuts the bytes of a slice into records. lua/lib/log.lua has their format."""

    def __init__(self, part: Slice) -> None:
        self._unparsed = bytearray(part.head + b"\t" if part.start else b"")
        self._last_id = part.last

    def feed(self, data: bytes) -> list[Record]:
        self._unparsed += data
        if b"\n" not in data:
            return []
        # On long records, `find` is many times faster than `split`.
        unparsed, view, records, start = self._unparsed, memoryview(self._unparsed), [], 0
        while (end := unparsed.find(b"\n", start)) >= 0:
            head_end, body_end = unparsed.find(b"\t", start), unparsed.rfind(b"\t", start, end)
            if not start < head_end < body_end:
                raise UnreadableRecord
            if (head := view[start:head_end].tobytes()) != FRAGMENT:  # A cancel or a restart cut that event short.
                records.append((head, view[head_end + 1 : body_end].tobytes(), view[body_end + 1 : end].tobytes()))
            start = end + 1
        self._unparsed = unparsed[start:]
        return records

    def feed_last(self, data: bytes) -> list[Record]:
        """A slice ends in an open record, which gets the slice's last id."""
        self._unparsed += data
        return self.feed(b"\t%d\n" % self._last_id)


def overview(tenant: str) -> ScriptCall[Overview]:
    def decode(reply: Any) -> Overview:
        workers, queues, unfinished = reply
        return Overview(
            [replace(msgspec.json.decode(found, type=Profile), is_draining=not serves) for found, serves in workers],
            {name.decode(): Queue(depth, micros / 1e6, *counts) for name, depth, micros, *counts in queues},
            unfinished,
        )

    return ScriptCall("overview", (tenant,), decode)


def list_upstreams() -> ScriptCall[Upstreams]:
    def decode(reply: Any) -> Upstreams:
        announced = {}
        for name, stored, *flags in reply[1]:
            announced[name.decode()] = announcement = msgspec.json.decode(stored, type=Announcement)
            announcement.served, announcement.just_left, announcement.contested = map(bool, flags)
        return Upstreams(announced, bool(reply[0]))

    return ScriptCall("list_upstreams", (), decode)
