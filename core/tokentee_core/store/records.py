"""The values that the store takes and gives. codec/ turns them into what the scripts read, and back."""

from collections.abc import Callable, Collection, Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct, field

from tokentee.events import Done, Error, Status, Usage
from tokentee.message import OnBusy
from tokentee.usage import Limits
from tokentee_core.announcement import Announcement
from tokentee_core.blobs import Blobs
from tokentee_core.passthrough import Call, ReplyHead


class About(Struct, array_like=True):
    """The facts about a task that never change, and that viewers may see."""

    msg_id: str
    step: int
    channel: str | None
    upstream: str
    user: str | None = None


class Submission(Struct, kw_only=True):
    tenant: str
    request: dict[str, Any]
    blobs: Blobs = field(default_factory=Blobs)
    """What has been taken out of `request`."""
    upstream: str = "default"
    msg_id: str | None = None
    step: int = 0
    channel: str | None = None
    params: dict[str, str] = {}
    metadata: Any = None
    cancel_if_unwatched_for: float | None = None
    traceparent: str | None = None
    token_channel: str | None = None
    """It is set if a token submits."""
    limits: Limits = field(default_factory=Limits)
    system: str | None = None
    """These two are the token's claims."""
    most_output: Callable[[], int] = int
    """The tokens that the answer may take. It is called only where there is a budget."""
    on_busy: OnBusy = "parallel"
    call: Call | None = None
    """It is set for a pass-through."""
    user: str | None = None
    publish: bool = False
    start_within: float | None = None
    """The seconds that a publisher has for its first batch."""


Whose = Literal["tenant", "user"]


class Quota(Struct, omit_defaults=True):
    account: str
    whose: Whose
    requests: int | None = None
    """In a minute."""
    tokens: int | None = None
    """In a day."""


class Charge(Struct):
    """What a submit takes of some quotas: a request, and `tokens` until its task has ended."""

    quotas: list[Quota]
    tokens: int


class Refusal(NamedTuple):
    cause: Literal["rate_limited", "budget_spent", "budget_reserved"]
    whose: Whose
    wait_millis: int


class SubmitOutcome(Enum):
    CREATED = b"created"
    CANCELLED = b"cancelled"
    """It was created in a bubble that had been stopped."""
    WAITING = b"waiting"
    """It was created, and waits for its turn in the channel."""
    INTERRUPTING = b"interrupting"
    """It has cancelled some of the channel's tasks, and is to be submitted again."""
    CHANNEL_BUSY = b"channel_busy"
    OVER_QUOTA = b"over_quota"
    EXISTS = b"exists"
    CONFLICT = b"conflict"
    TENANT_FULL = b"tenant_full"
    CHANNEL_FULL = b"channel_full"
    QUEUE_FULL = b"queue_full"
    TENANT_STORAGE_FULL = b"tenant_storage_full"
    CHANNEL_STORAGE_FULL = b"channel_storage_full"
    JOB_LOST = b"job_lost"
    BROKEN = b"broken"
    """A key that it needs is unusable."""


class Receipt(NamedTuple):
    outcome: SubmitOutcome
    task_id: str
    created: int
    """The id of its `queued` event."""
    refusal: Refusal | None = None

    @property
    def is_new(self) -> bool:
        return self.outcome in (SubmitOutcome.CREATED, SubmitOutcome.CANCELLED, SubmitOutcome.WAITING)


class Job(Struct, omit_defaults=True):
    """What a worker needs to run a task. It is dropped at `done`."""

    tenant: str
    about: About
    metadata: Any
    params: dict[str, str]
    traceparent: str | None
    request: Raw
    call: Call | None = None
    system: str | None = None


class Demand(NamedTuple):
    """What a worker asks for when it claims."""

    load: int
    concurrency: int
    """It is 0 while the worker drains."""
    wanted: int
    wanted_of: dict[str, int]
    """By upstream. These may add up to more than `wanted`."""
    restartable: frozenset[str]
    """The upstreams whose calls may be made again."""
    concurrency_of: Mapping[str, int] = {}
    tickets: Mapping[str, Collection[bytes]] = {}
    """These two are by upstream, for those that have `concurrency`."""


class StopCall(Struct, omit_defaults=True):
    """The call that stops an upstream's run. It is stored in Redis, so it holds no key."""

    params: dict[str, str]
    path: str
    body: dict[str, Any]
    upstream: str | None = None
    """It is set if the run is a fallback's."""


class History(Struct, frozen=True, omit_defaults=True):
    """What a task's attempts have done that the next one has to know. Most tasks never store one."""

    answered_by: str | None = None
    """The fallback that was called last."""
    continued: int = 0
    has_acted: bool = False
    """A call may have had side effects, although those of the task's upstream usually have none."""
    error: Error | None = None
    """Why the last attempt's answer broke off."""
    run: StopCall | None = None
    """It is set if the upstream's run outlives an attempt, and the next can reattach to it."""
    usage_before_run: Usage | None = None


NO_HISTORY = History()


class Claimed(NamedTuple):
    """A claim whose job has not been fetched yet."""

    task_id: bytes
    fence: bytes
    attempt: int
    job_size: int
    upstream: str
    tenant: str
    earlier_usage: Usage | None
    history: History
    is_last: bool


class Claim(NamedTuple):
    task_id: bytes
    fence: bytes
    """Names this attempt. Redis refuses its writes once the task has ended or passed to another."""
    attempt: int
    job: Job
    earlier_usage: Usage | None = None
    """That of the attempts before this one."""
    history: History = NO_HISTORY
    is_last: bool = False
    """Whether `max_attempts` allows none after it."""


class UsageReport(Struct, omit_defaults=True):
    """What Redis needs to end a task without its worker."""

    usage: Usage | None = None
    model: str | None = None


class DeletedTask(Struct, array_like=True):
    """What is kept for the webhook of a task that was deleted while it ran."""

    about: About
    attempt: int
    created: int
    ended: int
    done: Done


class Profile(Struct, omit_defaults=True):
    """What a worker announces of itself."""

    id: str
    concurrency: int
    upstreams: dict[str, str] = field(name="offers")
    """Each one's Announcement, as JSON."""
    webhooks: list[str]
    """The tenants whose webhooks it delivers."""
    is_draining: bool = False


class OutboxItem(NamedTuple):
    destination: str
    id: str
    """A taskId for a webhook, and a fence for a stop call."""
    payload: bytes
    tries: int


Entry = tuple[bytes, bytes, bytes, bytes]
"""An event as a notice brings it: taskId, id, head and body. Ids have equally many digits, so they compare as bytes."""

Record = tuple[bytes, bytes, bytes]
"""An event as a transcript holds it: head, body and id."""


class Slice(NamedTuple):
    """A stretch of one task's transcript."""

    task_id: bytes
    about: About
    created: int
    ended: int
    """The id of `done`, or 0 if the slice does not reach it."""
    last: int
    """The id of its last event."""
    logged: bool
    """False once the log has expired, and with it every resume point but `done`."""
    head: bytes
    """The head of the record that `start` lies in."""
    start: int
    stop: int
    first_bytes: bytes


class StoredTask(NamedTuple):
    part: Slice
    """The whole transcript."""
    status: Status
    attempt: int
    provider_data: bytes
    history: History


class ReplyPage(NamedTuple):
    """A stretch of a reply, from the start of a block."""

    upstream: str
    caller: str
    """It is empty for a task that is no pass-through."""
    api: str
    head: ReplyHead | None
    data: bytes
    has_more: bool
    has_ended: bool
    is_own_ending: bool


class ReplyEntry(NamedTuple):
    """What a notice says of a reply. One without data says that the reply is at least `offset` bytes long."""

    attempt: int = 0
    offset: int = 0
    data: bytes = b""
    head: ReplyHead | None = None
    is_own_ending: bool = False
    ends_task: bool = False


class LatestTask(NamedTuple):
    task_id: str
    about: About
    status: Status
    created: int
    ended: int
    is_delivered: bool
    is_watched: bool


class SizedTask(NamedTuple):
    task_id: str
    size: int
    """The bytes that reading it brings."""


class Survey(NamedTuple):
    """What lua/survey.lua has found out about a channel or a bubble."""

    upto: int
    since: int
    cursor: bytes
    holds_after: bool
    last: int
    oldest: int
    newest: int
    channel: bytes


class SliceQuery(NamedTuple):
    """Names the slices of a channel or a bubble that are still to be read."""

    topic: str
    channel: bytes
    after: int
    upto: int
    since: int
    """A channel's tasks that ended before this id are left out."""
    whole: bool
    is_present: bool
    """Whether `upto` was the topic's last id when the catch-up began."""
    created_after: int
    newest: int


class CatchUp(NamedTuple):
    """What a viewer lacks of a topic."""

    resumable: bool
    """Whether the logs hold the ids that the viewer gave. If not, the slices are whole transcripts."""
    end: int
    """The id that the viewer has once it has read them."""
    is_one_task: bool
    slices: list[Slice]
    query: SliceQuery | None = None
    """The slices that follow those in `slices`."""


class Upstreams(NamedTuple):
    announced: dict[str, Announcement]
    is_settling: bool
    """Whether Redis is new or was just emptied, so that workers may still be announcing theirs."""


class Queue(NamedTuple):
    depth: int
    oldest_seconds: float
    running: int = 0
    failed: int = 0
    """These two are one tenant's. The second counts tasks that were submitted in the last hour."""


class Overview(NamedTuple):
    workers: list[Profile]
    queues: dict[str, Queue]
    """By upstream."""
    unfinished: int
