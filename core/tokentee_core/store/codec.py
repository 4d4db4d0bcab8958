"""Every argument list, result, notice and record that Python and Lua exchange.

There is a function for each script, in the words of that script's header. It returns a ScriptCall for `Partition.run`.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from tokentee.events import Queued, Usage
from tokentee_core.announcement import Announcement
from tokentee_core.config.settings import Settings
from tokentee_core.entries import DONE, FRAGMENT, pack, to_json
from tokentee_core.passthrough import ReplyHead
from tokentee_core.store.records import (
    About,
    CatchUp,
    Claim,
    Claimed,
    DeletedTask,
    Demand,
    Entry,
    Job,
    LatestTask,
    ListedTask,
    OutboxItem,
    Overview,
    Profile,
    Queue,
    Receipt,
    Record,
    ReplyEntry,
    ReplyPage,
    SizedTask,
    Slice,
    SliceQuery,
    StopCall,
    StoredTask,
    Submission,
    SubmitOutcome,
    Survey,
    Upstreams,
    UsageReport,
)

T = TypeVar("T")
Argument = bytes | str | int


class ScriptCall(NamedTuple, Generic[T]):
    script: str
    arguments: Sequence[Argument]
    decode: Callable[[Any], T]


def _millis(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def _flag(value: bool) -> str:
    return "1" if value else ""


def _same(reply: Any) -> Any:
    return reply


def _strings(reply: list[bytes]) -> list[str]:
    return [item.decode() for item in reply]


# Submitting and cancelling

LOOK_UP_STAYS = 60
"""Its gateway erases it once it is delivered. This is for one that dies first."""

decode_job = msgspec.json.Decoder(Job).decode


def encode_job(new: Submission, about: About) -> bytes:
    request: Any = new.request  # Making it a Raw first would copy megabytes once more.
    return msgspec.json.encode(Job(new.tenant, about, new.metadata, new.params, new.traceparent, request, new.call))


def append_job(task_id: str, start: int, part: bytes, stays: float, as_list: bool) -> ScriptCall[None]:
    return ScriptCall("append_job", (task_id, start, part, _millis(stays), _flag(as_list)), _same)


def read_job(task_id: str, number: int, length: int) -> ScriptCall[bytes]:
    return ScriptCall("read_job", (task_id, number, length), lambda reply: reply or b"")


class Placement(NamedTuple):
    """What the store has worked out about a submission."""

    task_id: str
    about: About
    topics: Mapping[str, str]
    """The task's `channel` and `bubble`, as far as it has them."""
    digest: str | None
    job_size: int


def submit(new: Submission, placement: Placement, settings: Settings, tenant_bytes: int) -> ScriptCall[Receipt]:
    task_id, about, topics, digest, job_size = placement
    is_look_up = new.call is not None and new.call.route.role != "generate"
    retention = min(settings.task_retention, LOOK_UP_STAYS) if is_look_up else settings.task_retention
    fields = {
        "tenant": new.tenant,
        "upstream": new.upstream,
        "about": to_json(about).decode(),
        "step": new.step,
        **topics,
        "digest": digest,
        "byToken": 1 if new.by_token and new.channel else None,
        "grace": _millis(new.cancel_if_unwatched_for) if new.cancel_if_unwatched_for else None,
        "keep": _millis(retention),
        "keepLog": _millis(min(settings.log_retention, retention)),
        "caller": new.call and new.call.caller,
        "api": new.call and new.call.route.api,
        "quiet": 1 if is_look_up else None,
        "attempts": settings.max_attempts,
        "patience": _millis(settings.orphan_timeout),
    }
    limits = {
        "tenant": settings.max_unfinished_per_tenant,
        "queue": settings.max_queue,
        "queueTimeout": _millis(settings.queue_timeout),
        "channel": settings.max_unfinished_per_token,
        "tenantBytes": tenant_bytes,
        "channelBytes": settings.max_stored_bytes_per_token,
    }

    def decode(reply: list[bytes]) -> Receipt:
        return Receipt(SubmitOutcome(reply[0]), reply[1].decode(), int(reply[2]))

    stored = to_json({name: str(value) for name, value in fields.items() if value is not None})
    _, queued = pack(Queued(new.step, new.metadata))
    return ScriptCall("submit", (task_id, stored, to_json(limits), to_json(about.msg_id), queued, job_size), decode)


def cancel(tenant: str, task_id: str) -> ScriptCall[int | None]:
    return ScriptCall("cancel", (tenant, task_id), _same)


def erase(tenant: str, task_id: str) -> ScriptCall[int | None]:
    return ScriptCall("erase", (tenant, task_id), _same)


class CancelledSteps(NamedTuple):
    cancelled: int
    steps: dict[int, SizedTask]
    cursor: bytes | None


def cancel_bubble(
    bubble: str, cursor: bytes, remember_for: float, limits: Mapping[str, int]
) -> ScriptCall[CancelledSteps | None]:
    def decode(reply: Any) -> CancelledSteps | None:
        return reply and CancelledSteps(reply[0], {step: _sized(*task) for step, *task in reply[1]}, reply[2])

    accounts = [word for account in limits.items() for word in account]
    return ScriptCall("cancel_bubble", (bubble, cursor, _millis(remember_for), *accounts), decode)


def _sized(task_id: bytes, size: int) -> SizedTask:
    return SizedTask(task_id.decode(), size)


# Reading

_decode_about = msgspec.json.Decoder(About).decode


def channel_of(task_id: str) -> ScriptCall[str | None]:
    return ScriptCall("channel_of", (task_id,), lambda reply: reply and reply.decode())


def list_channel(channel: str, after: str, count: int, unfinished: bool) -> ScriptCall[list[SizedTask]]:
    arguments = channel, after, count, _flag(unfinished)
    return ScriptCall("list_channel", arguments, lambda rows: [_sized(*row) for row in rows])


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
    return ScriptCall("mark_delivered", (task_id,), _same)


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

    return ScriptCall("catch_up", (tenant, task_id, gateway, after, _or_now(upto), _flag(whole), most_bytes), decode)


def watch(gateway: str, topic: str, starts: bool, cursor: bytes) -> ScriptCall[bytes]:
    return ScriptCall("watch", (gateway, topic, _flag(starts), cursor), _same)


def survey(
    topic: str, after: int, upto: int | None, since: int | None, with_latest: bool, cursor: bytes
) -> ScriptCall[Survey]:
    def decode(reply: Any) -> Survey:
        upto, since, cursor, holds_after, last, oldest, newest, channel = reply
        return Survey(int(upto), int(since), cursor, bool(holds_after), int(last), int(oldest), int(newest), channel)

    return ScriptCall("survey", (topic, after, _or_now(upto), _or_now(since), _flag(with_latest), cursor), decode)


def read_slices(query: SliceQuery, most_bytes: int) -> ScriptCall[tuple[list[Slice], SliceQuery | None]]:
    def decode(reply: Any) -> tuple[list[Slice], SliceQuery | None]:
        return list(map(_slice, reply[0])), reply[1] and query._replace(created_after=int(reply[1]))

    fields = [_flag(value) if isinstance(value, bool) else value for value in query]
    return ScriptCall("read_slices", (*fields, most_bytes), decode)


def read_tasks(
    tenant: str, task_ids: Sequence[str], watching: bool, most_bytes: int
) -> ScriptCall[tuple[int, list[StoredTask]]]:
    def decode(reply: Any) -> tuple[int, list[StoredTask]]:
        return reply[0], [StoredTask(_slice(row[0]), row[1].decode(), int(row[2]), row[3]) for row in reply[1]]

    return ScriptCall("read_tasks", (tenant, _flag(watching), most_bytes, *task_ids), decode)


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
        workers, queues, unfinished, latest = reply
        return Overview(
            [msgspec.json.decode(profile, type=Profile) for profile in workers],
            {name.decode(): Queue(depth, micros / 1e6) for name, depth, micros in queues},
            unfinished,
            [ListedTask(bool(is_open), int(float(created)), task_id.decode()) for is_open, created, task_id in latest],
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


# Claiming and appending

_decode_report = msgspec.json.Decoder(UsageReport).decode


def claim(worker: str, demand: Demand) -> ScriptCall[tuple[int, list[Claimed]]]:
    def decode(reply: Any) -> tuple[int, list[Claimed]]:
        return reply[0], [
            Claimed._make((*row, upstream.decode(), tenant.decode(), report and _decode_report(report).usage))
            for *row, upstream, tenant, report in reply[1]
        ]

    arguments: list[Argument] = [worker, demand.load, demand.concurrency, demand.wanted]
    for name, wanted in demand.wanted_of.items():
        arguments += (name, wanted, _flag(name in demand.restartable))
    return ScriptCall("claim", arguments, decode)


def abandon(claimed: Claimed, why: str) -> ScriptCall[bool]:
    return ScriptCall("abandon", (claimed.task_id, claimed.fence, to_json(why)[1:-1]), bool)


Write = tuple[bytes, bytes, bool]
"""A head, a body, and whether it joins the transcript record before it."""


def provider_data_write(data: dict[str, Any] | None) -> Write:
    return b"p", to_json(data), False


def report_write(usage: Usage | None, model: str | None) -> Write:
    return b"u", to_json(UsageReport(usage, model)), False


def stop_call_write(upstream: str, stop: StopCall | None) -> Write:
    """None says that the stop call has been made."""
    return b"s" + upstream.encode(), to_json(stop) if stop else b"", False


class Batch:
    """The writes of one append."""

    __slots__ = ("arguments", "bytes_left", "room")

    def __init__(self) -> None:
        self.arguments: list[bytes] = []
        self.room = 750
        """How many more writes it can take. ElastiCache Serverless allows a command 3,999 arguments."""
        self.bytes_left = 1 << 18

    def add(self, claim: Claim, writes: Sequence[Write]) -> None:
        self.room -= len(writes)
        for head, body, joins in writes:
            self.arguments += (claim.task_id, claim.fence, head, body, b"1" if joins else b"")


class WritesLost(Exception):
    """Redis does not have the batch before this one, and so did not take this one."""

    def __init__(self, last_batch: int) -> None:
        self.last_batch = last_batch


def append(worker: str, previous: int, number: int, batch: Batch) -> ScriptCall[list[bytes]]:
    return ScriptCall("append", (worker, previous, number, *batch.arguments), _refused_fences)


def _refused_fences(reply: list[bytes]) -> list[bytes]:
    if reply[0] == b"lost":
        raise WritesLost(int(reply[1]))
    return reply[1:]


SCAN_START = b"0"


def list_owned(worker: str, cursor: bytes) -> ScriptCall[tuple[bytes, dict[bytes, bytes]]]:
    def decode(reply: Any) -> tuple[bytes, dict[bytes, bytes]]:
        return reply[0], dict(zip(reply[1][::2], reply[1][1::2], strict=True))

    return ScriptCall("list_owned", (worker, cursor), decode)


def release(worker: str, task_id: bytes, fence: bytes) -> ScriptCall[None]:
    return ScriptCall("release", (worker, task_id, fence), _same)


# Replies

REPLY_BYTES = b"Rb"
_decode_head = msgspec.json.Decoder(ReplyHead).decode


def reply_head_write(head: ReplyHead) -> Write:
    """It replaces any reply that the task has."""
    return b"Rh", to_json(head), False


def reply_bytes_head(attempt: int, offset: int) -> bytes:
    return b"Rb%d.%d" % (attempt, offset)


def reply_bytes_write(attempt: int, offset: int, data: bytes) -> Write:
    return reply_bytes_head(attempt, offset), data, False


def reply_block_head(attempt: int, end: int) -> bytes:
    return b"Rk%d.%d" % (attempt, end)


def reply_block_write(attempt: int, end: int, compressed: bytes) -> Write:
    """It replaces the bytes since the block before."""
    return reply_block_head(attempt, end), compressed, False


def own_ending_write(attempt: int, end: int) -> Write:
    return b"Ro%d.%d" % (attempt, end), b"", False


def completeness_write(is_complete: bool) -> Write:
    return b"Rc", _flag(is_complete).encode(), False


def stop_path_write(path: str) -> Write:
    return b"Ra", path.encode(), False


def parse_reply_entry(head: bytes, body: bytes) -> ReplyEntry:
    if head == DONE:
        return ReplyEntry(ends_task=True)
    if head == b"Rh":
        return ReplyEntry(head=_decode_head(body))
    attempt, offset = map(int, head[2:].split(b"."))
    return ReplyEntry(attempt, offset, body, is_own_ending=head.startswith(b"Ro"))


def read_reply(tenant: str, task_id: str, gateway: str, first: int, count: int) -> ScriptCall[ReplyPage | None]:
    def decode(reply: Any) -> ReplyPage | None:
        if not reply:
            return None
        upstream, caller, api, head, blocks, tail, has_more, has_ended, is_own = reply
        data = b"".join([*map(zlib.decompress, blocks), tail])
        names = upstream.decode(), caller.decode(), api.decode()
        return ReplyPage(*names, head and _decode_head(head), data, bool(has_more), bool(has_ended), bool(is_own))

    return ScriptCall("read_reply", (tenant, task_id, gateway, first, count), decode)


def give_up(tenant: str, task_id: str, gateway: str) -> ScriptCall[int | None]:
    return ScriptCall("give_up", (tenant, task_id, gateway), _same)


def find_by_stop_path(tenant: str, upstream: str, path: str) -> ScriptCall[str | None]:
    return ScriptCall("find_by_stop_path", (tenant, upstream, path), lambda reply: reply and reply.decode())


# The outbox

decode_stop_call = msgspec.json.Decoder(StopCall).decode
decode_deleted_task = msgspec.json.Decoder(DeletedTask).decode


def stop_destination(upstream: str) -> str:
    return f"stop:{upstream}"


def webhook_destination(tenant: str) -> str:
    return f"webhook:{tenant}"


def expect_webhooks(tenants: Iterable[str]) -> ScriptCall[None]:
    return ScriptCall("expect_webhooks", list(tenants), _same)


def take_outbox(most: int, hidden_for: float, destinations: Iterable[str]) -> ScriptCall[list[OutboxItem]]:
    def decode(rows: Any) -> list[OutboxItem]:
        return [OutboxItem(destination.decode(), item_id.decode(), *rest) for destination, item_id, *rest in rows]

    return ScriptCall("take_outbox", (most, _millis(hidden_for), *destinations), decode)


def settle_outbox(item: OutboxItem, retry_after: float | None) -> ScriptCall[None]:
    delay = "" if retry_after is None else _millis(retry_after)
    return ScriptCall("settle_outbox", (item.destination, item.id, delay), _same)


# Leases and deadlines


class Deadlines(Enum):
    LEASES = b"leases"
    QUEUED = b"waiting"
    UNWATCHED = b"unwatched"


class Renewal(NamedTuple):
    must_announce: bool
    overdue: list[Deadlines]


class Swept(NamedTuple):
    tasks: int
    has_more: bool


def renew_lease(member: str, settings: Settings) -> ScriptCall[Renewal]:
    def decode(reply: Any) -> Renewal:
        return Renewal(bool(reply[0]), list(map(Deadlines, reply[1])))

    return ScriptCall("renew_lease", (member, _millis(settings.lease)), decode)


def announce(
    worker: str, concurrency: int, upstreams: Mapping[str, Announcement], webhooks: list[str]
) -> ScriptCall[list[str]]:
    encoded = {name: to_json(announcement).decode() for name, announcement in upstreams.items()}
    return ScriptCall("announce", (worker, to_json(Profile(worker, concurrency, encoded, webhooks))), _strings)


def expire_leases(settings: Settings, by_worker: bool) -> ScriptCall[Swept]:
    arguments = _millis(settings.lease), _millis(settings.orphan_timeout), _flag(by_worker)
    return ScriptCall("expire_leases", arguments, _swept)


def expire_queued(settings: Settings) -> ScriptCall[Swept]:
    return ScriptCall("expire_queued", (_millis(settings.lease),), _swept)


def cancel_unwatched(settings: Settings) -> ScriptCall[Swept]:
    return ScriptCall("cancel_unwatched", (_millis(settings.lease),), _swept)


def _swept(reply: Any) -> Swept:
    return Swept(reply[0], bool(reply[1]))


def leave(member: str) -> ScriptCall[bool]:
    return ScriptCall("leave", (member,), bool)


# Notices

Notice = list[bytes]
"""What one script told one process. Read it with `entries_in` on a gateway, and with `orders_in` on a worker."""

NEW_TASK = b"n"
"""The head of an entry that comes before a new task's first event. Its body is the msgId as JSON."""


def split_notice(message: bytes) -> tuple[int, Notice]:
    """Returns its number too."""
    words = message.split(b"\t")
    return int(words.pop(0)), words


def entries_in(notice: Notice) -> Iterator[tuple[bytes, Entry]]:
    """Each comes with the topic under which the gateway watches it, which is empty if that is the task itself."""
    word = iter(notice)
    return zip(word, zip(word, word, word, word, strict=False), strict=False)


def orders_in(notice: Notice) -> tuple[bool, list[bytes]]:
    """Whether there are tasks to claim, and the fences that have been revoked."""
    return b"claim" in notice, [word for word in notice if word != b"claim"]
