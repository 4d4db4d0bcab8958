"""Runs one partition's claims, each from fetching its job to its last write. A fault in one fails that task alone."""

import asyncio
from collections.abc import Callable
from functools import partial

from tokentee_core.budget import Budget, Loan
from tokentee_core.concurrency import Background
from tokentee_core.store import work
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Claim, Claimed
from tokentee_workers.attempt.attempt import Attempt
from tokentee_workers.attempt.report import crash_message, log_crash
from tokentee_workers.upstream.permits import Permit
from tokentee_workers.writing.flusher import Flusher

NewAttempt = Callable[[Claim, Flusher, Loan, Permit], Attempt]


class Runner:
    """`requests` is the memory for requests that the worker may still have to send."""

    def __init__(self, partition: Partition, new_attempt: NewAttempt, requests: Budget, background: Background) -> None:
        self._partition = partition
        self._new_attempt = new_attempt
        self._requests = requests
        self._background = background
        self._tasks: dict[bytes, asyncio.Task[None]] = {}
        self._attempts: dict[bytes, Attempt] = {}
        """Both are by fence. A claim has no attempt while its job is being fetched."""
        self.flusher = Flusher(partition, lambda: [each.buffer for each in self._attempts.values()], self.revoke)

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def fences(self) -> set[bytes]:
        return set(self._tasks)

    def start(self, claimed: Claimed, permit: Permit, on_end: Callable[[], None]) -> None:
        def ended(_: object) -> None:
            del self._tasks[claimed.fence]
            on_end()

        self._tasks[claimed.fence] = task = self._background.start(self._run(claimed, permit))
        task.add_done_callback(ended)

    def revoke(self, fence: bytes) -> None:
        if attempt := self._attempts.get(fence):
            attempt.revoke()
        elif task := self._tasks.get(fence):
            task.cancel()

    async def _run(self, claimed: Claimed, permit: Permit) -> None:
        # A claim that a failover loses leaves no trace of its call. If it has survived, reconciling queues it again.
        if not await self._partition.replication.confirm():
            return
        try:
            with Loan(self._requests, (claimed.tenant,)) as memory:
                await memory.take(claimed.job_size)
                claim = await work.until_available(partial(work.fetch_job, self._partition, claimed))
                self._attempts[claimed.fence] = attempt = self._new_attempt(claim, self.flusher, memory, permit)
                await attempt.run()
            await self.flusher.replicated(attempt.buffer)
        except Exception as bug:
            # Redis revokes the claim as it fails the task, which must not keep the cause out of the log.
            await asyncio.shield(self._background.start(self._abandon(claimed, bug)))
        finally:
            self._attempts.pop(claimed.fence, None)

    async def _abandon(self, claimed: Claimed, bug: Exception) -> None:
        was_ours = await work.until_available(partial(work.abandon, self._partition, claimed, crash_message(bug)))
        if was_ours or not isinstance(bug, work.UnreadableJob):
            log_crash(bug, {"taskId": claimed.task_id.decode(), "upstream": claimed.upstream})
