"""The vocabulary that every upstream is translated into. Viewers get these objects plus `taskId` and `msgId`."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

Status = Literal["queued", "running", "completed", "failed", "cancelled"]
FILE = "file"
"""The name of the `data` that holds an image, audio or a document, as `mediaType` and `url`."""
APPROVAL = "approval"
"""The name of the `data` in which an agent asks for a person's approval. Its task then ends as `paused`."""


class Queued(Struct, tag="queued"):
    step: int = 0
    metadata: Any = None


class Start(Struct, tag="start"):
    attempt: int


class Wait(Struct, omit_defaults=True):
    """Why nothing is coming."""

    reason: str
    position: int | None = None
    until: str | None = None
    status: int | None = None
    """The HTTP status with which the upstream has just refused, if it has."""


class Waiting(Wait, tag="waiting"):
    pass


class Delta(Struct, tag="delta", gc=False):
    text: str


class Text(Struct, tag="text", gc=False):
    """The part that neighbouring deltas add up to."""

    text: str


class Reasoning(Struct, tag="reasoning", gc=False):
    text: str


class ToolCallPiece(Struct, tag="tool_call", rename="camel"):
    """`index` counts a task's calls from 0. Every piece repeats the call's id, name and kind."""

    index: int
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    kind: str | None = None


class ToolCall(Struct, rename="camel", omit_defaults=True):
    """A call that the caller must run."""

    call_id: str
    name: str
    arguments: str
    kind: str | None = None
    """It is None for a function. The arguments of a `custom` call are free text, and those of the others JSON."""


class ToolCallPart(ToolCall, tag="tool_call"):
    pass


class ToolRun(Struct, tag="tool_run", rename="camel"):
    """A tool that the upstream runs. It comes again, under the same id, with its outcome."""

    call_id: str
    name: str = ""
    arguments: str = ""
    result: Any = UNSET
    error: str | UnsetType = UNSET

    @property
    def is_finished(self) -> bool:
        return self.result is not UNSET or self.error is not UNSET


class Citation(Struct, omit_defaults=True):
    title: str | None = None
    url: str | None = None
    text: str | None = None
    start: int | None = None
    end: int | None = None
    """The two mark what it supports in the answer's text, in code points."""


class Source(Citation, tag="source"):
    pass


class Datum(Struct):
    name: str
    data: Any = None


class Data(Datum, tag="data"):
    pass


Part = Text | Reasoning | ToolCallPart | ToolRun | Source | Data


class Snapshot(Struct, tag="snapshot", rename="camel"):
    """The fields from `text` to `data` are views of `parts`. Without parts, they stand for the answer themselves."""

    step: int = 0
    metadata: Any = None
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    sources: list[Citation] = field(default_factory=list)
    data: list[Datum] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    data_omitted: int = 0
    parts_omitted: int = 0
    """The two count the `data` events that `data` and `parts` leave out."""
    waiting: Wait | None = None


class Usage(Struct, rename="camel", omit_defaults=True):
    """Input includes cached tokens, and output includes reasoning tokens, whichever way the provider counts."""

    input_tokens: int
    output_tokens: int
    total_tokens: int
    reasoning_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cost: float | None = None
    estimated: bool = False


class Error(Struct, rename="camel", omit_defaults=True):
    code: str
    message: str
    status: int | None = None
    """The upstream's HTTP status, if it gave one."""
    upstream_code: str | None = None


class Done(Struct, tag="done", rename="camel"):
    status: Status
    finish_reason: str | None = None
    usage: Usage | None = None
    error: Error | None = None
    provider_data: dict[str, Any] | None = None
    model: str | None = None
    cancel_reason: str | None = None


Event = Queued | Start | Waiting | Delta | Reasoning | ToolCallPiece | ToolRun | Source | Data | Snapshot | Done
