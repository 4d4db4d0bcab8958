"""What a gateway does for publishers: it stores their batches, and tells them when a task has ended."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import publishing
from tokentee_core.store.codec.publishing import WRITES_AT_ONCE, BatchPart, Outcome, PublishedState
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import BULK_BYTES, SMALL_BYTES, Partition
from tokentee_core.store.topics import topic_of


class Reach(NamedTuple):
    """The tasks that a caller may publish to."""

    tenant: str
    channel: str | None

    @property
    def topic(self) -> str:
        return topic_of(self.tenant, self.channel) if self.channel else ""


class PublishedBatch(Struct):
    task_id: str
    parts: list[BatchPart]


async def publish(store: Store, reach: Reach, batches: list[PublishedBatch]) -> list[PublishedState | Unavailable]:
    """Small batches of different tasks share a script. A partition that is away fails only its own."""
    results: dict[int, PublishedState | Unavailable] = {}
    small: defaultdict[Partition, list[tuple[int, BatchPart]]] = defaultdict(list)
    large = {}
    for position, batch in enumerate(batches):
        if len(batch.parts) == 1 and batch.parts[0].size <= SMALL_BYTES:
            small[store.partition_of(batch.task_id)].append((position, batch.parts[0]))
        else:
            large[position] = batch
    for partition, numbered in small.items():
        for group in _groups(numbered):
            states = await _run(store, partition, reach, list(group.values()))
            results.update(zip(group, states, strict=True))
    for position, batch in large.items():
        results[position] = await _publish_in_parts(store, reach, batch)
    return [results[position] for position in range(len(batches))]


def _groups(numbered: list[tuple[int, BatchPart]]) -> Iterator[dict[int, BatchPart]]:
    group: dict[int, BatchPart] = {}
    weight = size = 0
    for position, part in numbered:
        if group and (weight + part.weight > WRITES_AT_ONCE or size + part.size > BULK_BYTES):
            yield group
            group, weight, size = {}, 0, 0
        group[position], weight, size = part, weight + part.weight, size + part.size
    yield group


async def _publish_in_parts(store: Store, reach: Reach, batch: PublishedBatch) -> PublishedState | Unavailable:
    for part in batch.parts:
        (state,) = await _run(store, store.partition_of(batch.task_id), reach, [part])
        if isinstance(state, Unavailable) or state.outcome is not Outcome.OK or state.status != "running":
            break
    return state


async def _run(
    store: Store, partition: Partition, reach: Reach, parts: list[BatchPart]
) -> list[PublishedState] | list[Unavailable]:
    call = publishing.publish(reach.tenant, reach.topic, parts, store.settings, store.bytes_per_tenant)
    try:
        is_bulky = sum(part.size for part in parts) > SMALL_BYTES
        run = partial(partition.run_bulk, call) if is_bulky else partial(partition.run_in_turn, reach.tenant, call)
        # A publisher forgets what it has kept once its ending is stored. Whoever else ends a task sees to that.
        return await (partition.durably(run) if any(part.ends_task for part in parts) else run())
    except Unavailable as error:
        return [error] * len(parts)


async def listen(store: Store, reach: Reach, task_id: str) -> PublishedState:
    """Has Redis send this gateway a notice under `end_topic` when the task starts or ends. That is not watching it."""
    partition = store.partition_of(task_id)
    call = publishing.listen(reach.tenant, reach.topic, task_id, store.member)
    return await partition.run_durably(call, if_=lambda state: state.status not in ("queued", "running"))
