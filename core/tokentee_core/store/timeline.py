"""What happened to a task and when, without what it said. An event's id is its time."""

from collections import deque

import msgspec
from msgspec import Struct

from tokentee_core.entries import DONE, WHOLE
from tokentee_core.errors import Unavailable, task_not_found
from tokentee_core.store.codec import reading
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import SMALL_BYTES
from tokentee_core.store.transcripts import Rewritten, records, timestamp

MOST_MOMENTS = 200


class Moment(Struct, omit_defaults=True):
    """An event, or as `output` all the content between two others, at the time of its last piece."""

    type: str
    at: str = ""
    attempt: int | None = None
    reason: str | None = None
    position: int | None = None
    until: str | None = None
    status: int | None = None


def _moment_of(head: bytes, body: bytes) -> Moment:
    if head == WHOLE and body.startswith((b'{"type":"start"', b'{"type":"waiting"')):
        return msgspec.json.decode(body, type=Moment)
    if head == WHOLE and body.startswith(b'{"type":"queued"'):
        return Moment("queued")
    return Moment("done" if head == DONE else "output")


async def read_timeline(store: Store, tenant: str, task_id: str) -> list[Moment]:
    """Returns the latest moments, oldest first. Reading them does not count as watching."""
    partition, moments = store.partition_of(task_id), deque[Moment](maxlen=MOST_MOMENTS)
    _, found = await partition.run(reading.read_tasks(tenant, [task_id], False, SMALL_BYTES))
    if not found:
        raise task_not_found()
    try:
        async for page in records(partition, found[0].part):
            for head, body, event_id in page:
                moment, last = _moment_of(head, body), moments[-1] if moments else None
                if last and last.reason == moment.reason == "queue":
                    last.position = moment.position
                    continue
                if last and last.type == moment.type == "output":
                    moments.pop()
                moment.at = event_id.decode()
                moments.append(moment)
    except Rewritten:
        raise Unavailable("the task changed while it was being read") from None
    return [msgspec.structs.replace(moment, at=timestamp(int(moment.at))) for moment in moments]
