"""Finds a tenant's tasks, newest first, in all partitions."""

import asyncio

from tokentee_core.store.codec import searching
from tokentee_core.store.codec.searching import Filter
from tokentee_core.store.membership import CLUSTER_PARTITIONS, Store

LOOKED_AT_ONCE = 100
MOST_ROUNDS = 20
"""Where few of an index's tasks match, a page ends after this many scripts, even if it is short."""
NEWEST = 1 << 62


async def search(store: Store, tenant: str, wanted: Filter, before: int, limit: int) -> tuple[list[str], int | None]:
    """Returns taskIds, and the place below which to go on, if any.

    A task's place is its time of creation and then its partition's number, since two partitions may give the same id.
    """
    found: dict[int, str] = {}
    for count in (limit + 1, *[LOOKED_AT_ONCE] * (MOST_ROUNDS - 1)):
        pages = await asyncio.gather(
            *(
                partition.run_bulk(searching.search(tenant, wanted, _first_id_from(before, number), count))
                for number, partition in enumerate(store.partitions)
            )
        )
        # Below this, some partition has tasks that it has not looked at.
        before = max(page.looked_down_to and _place(page.looked_down_to, number) for number, page in enumerate(pages))
        for number, page in enumerate(pages):
            places = {_place(created, number): task_id for task_id, created in page.created.items()}
            found |= {place: task_id for place, task_id in places.items() if place >= before}
        if len(found) > limit or not before:
            break
    newest = sorted(found, reverse=True)[:limit]
    return [found[place] for place in newest], newest[-1] if len(found) > limit else before or None


def _place(created: int, partition: int) -> int:
    return created * CLUSTER_PARTITIONS + partition


def _first_id_from(place: int, partition: int) -> int:
    return -((partition - place) // CLUSTER_PARTITIONS)
