"""Finds what a viewer lacks of a topic, and has Redis send the gateway what follows."""

from collections.abc import AsyncIterator
from functools import partial

from tokentee_core.store.codec import reading
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import BULK_BYTES, SMALL_BYTES, Partition
from tokentee_core.store.records import CatchUp, Slice, SliceQuery, Survey
from tokentee_core.store.topics import is_task


async def catch_up(store: Store, tenant: str, topic: str, after: int, upto: int | None, whole: bool) -> CatchUp | None:
    """Returns None for a task that does not exist. lua/catch_up.lua explains the arguments."""
    partition = store.partition_of(topic)
    if is_task(topic):
        call = reading.catch_up(tenant, topic, store.member, after, upto, whole, SMALL_BYTES)
        return await partition.run_durably(call, if_=lambda found: found and _has_end(found.slices))
    # Every event after the survey's start comes as a notice, since the watch is complete by then.
    await _change_watch(partition, topic, starts=True)
    found = await _survey(partition, topic, after, upto, after or upto, with_latest=not after)
    resumable = (not after or found.holds_after) and upto in (None, found.last or None)
    if not resumable:
        found = await _survey(partition, topic, 0, None, after or upto or None, with_latest=True)
        after, upto = 0, None
    query = SliceQuery(
        topic, found.channel, after, found.last, found.since, whole, upto is None, found.oldest - 1, found.newest
    )
    return CatchUp(resumable, max(found.last, after), found.oldest == found.newest, [], query if found.last else None)


async def unwatch(store: Store, topic: str) -> None:
    """Ends the watch that `catch_up` began."""
    await _change_watch(store.partition_of(topic), topic, starts=False)


async def _change_watch(partition: Partition, topic: str, *, starts: bool) -> None:
    cursor = b""
    while cursor := await partition.run(reading.watch(partition.member, topic, starts, cursor)):
        pass


async def _survey(
    partition: Partition, topic: str, after: int, upto: int | None, since: int | None, *, with_latest: bool
) -> Survey:
    found = await partition.run(reading.survey(topic, after, upto, since, with_latest, b""))
    while found.cursor:
        page = await partition.run(reading.survey(topic, after, found.upto, found.since, False, found.cursor))
        found = page._replace(
            holds_after=found.holds_after or page.holds_after,
            last=max(found.last, page.last),
            oldest=min(filter(None, (found.oldest, page.oldest)), default=0),
            newest=max(found.newest, page.newest),
            channel=found.channel or page.channel,
        )
    return found


async def slices_of(partition: Partition, missing: CatchUp) -> AsyncIterator[Slice]:
    """Reads them a page at a time, oldest task first."""
    page, query = missing.slices, missing.query
    while True:
        for part in page:
            yield part
        if query is None:
            return
        read = partial(partition.run_bulk, reading.read_slices(query, BULK_BYTES))
        page, query = await partition.durably(read, if_=lambda found: _has_end(found[0]))


def _has_end(slices: list[Slice]) -> bool:
    return any(part.ended for part in slices)
