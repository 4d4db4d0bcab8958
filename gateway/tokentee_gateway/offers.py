"""The upstreams that workers have announced, remembered briefly so that a submit takes one trip to Redis."""

import time

from tokentee.store import tasks
from tokentee.store.partitions import Store
from tokentee.upstream import Offer

FRESH_FOR = 1


class Offers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Offer] = {}
        self._read_at = 0.0

    async def get(self, name: str) -> Offer | None:
        if name not in self._known or time.monotonic() - self._read_at > FRESH_FOR:
            await self.all()
        return self._known.get(name)

    async def all(self) -> dict[str, Offer]:
        self._known = await tasks.offers(self._store)
        self._read_at = time.monotonic()
        return self._known
