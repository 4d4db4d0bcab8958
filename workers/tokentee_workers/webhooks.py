"""Tells a tenant's backend that a task has finished."""

import aiohttp

from tokentee.store.partitions import Store
from tokentee_workers.duties import Lane


def webhook_lanes(store: Store, session: aiohttp.ClientSession) -> dict[str, Lane]:
    return {}
