"""Has one tenant's submits judged in its home. Those that come while a script runs share the next."""

import asyncio

from tokentee_core.concurrency import Background
from tokentee_core.errors import Unavailable
from tokentee_core.store.codec import quotas
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Charge, Refusal

ADMITTED_AT_ONCE = 50


class Admitter:
    def __init__(self, home: Partition, background: Background) -> None:
        self.home = home
        self._background = background
        self._waiting: list[tuple[str, Charge, asyncio.Future[Refusal | None]]] = []

    async def admit(self, task_id: str, charge: Charge) -> Refusal | None:
        if not self._waiting:
            self._background.start(self._send_waiting())
        verdict: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((task_id, charge, verdict))
        return await asyncio.shield(verdict)

    async def take_back(self, task_id: str, charge: Charge) -> None:
        await self.home.run(quotas.admit([(task_id, charge)], takes_back=True))

    async def _send_waiting(self) -> None:
        while batch := self._waiting[:ADMITTED_AT_ONCE]:
            try:
                refusals = await self.home.run(quotas.admit((task_id, charge) for task_id, charge, _ in batch))
                for (*_, verdict), refusal in zip(batch, refusals, strict=True):
                    verdict.set_result(refusal)
            except Unavailable as error:
                batch = self._waiting[:]
                for *_, verdict in batch:
                    verdict.set_exception(error)
            del self._waiting[: len(batch)]
