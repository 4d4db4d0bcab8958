"""Folds events into bubbles: the tasks of one msgId, joined in the order of their steps."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tokentee.client.events import Event, Queued, Snapshot, Waiting
from tokentee.events import Citation, Datum, Done, Error, Part, Status, ToolCall, Usage, Wait
from tokentee.message import Message

FINISHED_KEPT = 1000


class Bubble(Struct, frozen=True, rename="camel", kw_only=True):
    """The content is that of all steps, and `metadata` that of the first that has any. The rest is of the highest."""

    msg_id: str
    task_id: str
    step: int
    status: Status
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    sources: list[Citation]
    data: list[Datum]
    parts: list[Part]
    data_omitted: int
    parts_omitted: int
    waiting: Wait | None
    finish_reason: str | None
    usage: Usage | None
    error: Error | None
    provider_data: dict[str, Any] | None
    model: str | None
    cancel_reason: str | None
    metadata: Any


class _Step(Message):
    started = False


class Bubbles:
    """A channel may stay open for weeks, so only the latest finished bubbles are remembered."""

    def __init__(self) -> None:
        self._steps: dict[str, dict[str, _Step]] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()

    def apply(self, events: Iterable[Event]) -> list[Bubble]:
        """Returns the bubbles that these events touched."""
        touched: dict[str, dict[str, _Step]] = {}
        for event in events:
            steps = touched[event.msg_id] = self._steps.setdefault(event.msg_id, {})
            if type(event) in (Queued, Snapshot):
                _forget_replaced(steps, event)
            step = steps.get(event.task_id) or steps.setdefault(event.task_id, _Step())
            step.started = step.started if type(event) is Waiting else type(event) is not Queued
            step.apply(event)
        for msg_id, steps in touched.items():
            self._finished.pop(msg_id, None)
            if all(step.done for step in steps.values()):
                self._finished[msg_id] = None
        while len(self._finished) > FINISHED_KEPT:
            del self._steps[self._finished.popitem(last=False)[0]]
        return [_joined(msg_id, steps) for msg_id, steps in touched.items()]


def _forget_replaced(steps: dict[str, _Step], new: Any) -> None:
    """A task that has been deleted leaves its step free for another."""
    for task_id in [task_id for task_id, step in steps.items() if step.step == new.step and task_id != new.task_id]:
        del steps[task_id]


def _shifted[T](parts: list[T], by: int) -> list[T]:
    """A source's offsets count in its task's text, which in a bubble follows that of the earlier steps."""
    return [
        replace(part, start=(part.start or 0) + by, end=part.end + by)
        if by and isinstance(part, Citation) and part.end is not None
        else part
        for part in parts
    ]


def _joined(msg_id: str, steps: dict[str, _Step]) -> Bubble:
    ordered = sorted(steps.items(), key=lambda item: item[1].step)
    tasks, length = [step.snapshot() for _, step in ordered], 0
    for task in tasks:
        task.parts, task.sources = _shifted(task.parts, length), _shifted(task.sources, length)
        length += len(task.text)
    task_id, last = ordered[-1]
    return Bubble(
        msg_id=msg_id,
        task_id=task_id,
        step=last.step,
        text="".join(task.text for task in tasks),
        reasoning="".join(task.reasoning for task in tasks),
        tool_calls=[call for task in tasks for call in task.tool_calls],
        sources=[source for task in tasks for source in task.sources],
        data=[datum for task in tasks for datum in task.data],
        parts=[part for task in tasks for part in task.parts],
        data_omitted=sum(task.data_omitted for task in tasks),
        parts_omitted=sum(task.parts_omitted for task in tasks),
        waiting=tasks[-1].waiting,
        metadata=next((task.metadata for task in tasks if task.metadata is not None), None),
        **{name: getattr(last.done or _unfinished(last), name) for name in Done.__struct_fields__},
    )


def _unfinished(step: _Step) -> Done:
    return Done("running" if step.started else "queued")
