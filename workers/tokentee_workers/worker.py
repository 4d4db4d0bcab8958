"""A worker process: its start, its wiring and its orderly end."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from tokentee.errors import ApiError
from tokentee_core.budget import Budget, Loan
from tokentee_core.concurrency import Background, run_unless_died, wait_while
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_core.open_files import most_connections
from tokentee_core.store.codec.notices import Notice, orders_in
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Claim
from tokentee_core.store.topics import home_of
from tokentee_workers import metrics
from tokentee_workers.attempt.attempt import Attempt
from tokentee_workers.attempt.chain import with_fallbacks
from tokentee_workers.attempt.passthrough import PassThrough
from tokentee_workers.claiming.claimer import Claimer
from tokentee_workers.claiming.line import Line
from tokentee_workers.claiming.runner import Runner
from tokentee_workers.claiming.slots import Slots
from tokentee_workers.outbox.dispatcher import Destination, Dispatcher
from tokentee_workers.outbox.stop_calls import stop_destinations
from tokentee_workers.upstream.caller import Caller
from tokentee_workers.upstream.permits import Permit, Permits
from tokentee_workers.upstream.read_scheduler import ReadScheduler
from tokentee_workers.writing.flusher import Flusher
from tokentee_workers.writing.write_buffer import WriteBuffer
lazy from tokentee_workers.health import serving_health
lazy from tokentee_workers.outbox.webhooks import webhook_destinations, webhook_session

log = logging.getLogger(__name__)

HAND_OVER_WITHIN = 2
DRAIN_WITHOUT_REDIS_FOR = 120
"""If Redis was stopped together with the worker, its tasks could never be finished."""


class Worker:
    def __init__(self, settings: Settings) -> None:
        if not settings.upstreams:
            raise SettingsError(
                "A worker needs an upstream. Set TOKENTEE_UPSTREAM_URL, or add [upstreams.NAME] to tokentee.toml."
            )
        scheduler = ReadScheduler()
        self._settings = settings
        self._callers = {name: Caller(upstream, scheduler) for name, upstream in settings.upstreams.items()}
        self._chains = {name: with_fallbacks(caller, self._callers) for name, caller in self._callers.items()}
        self._store = Store(settings, self, {name: caller.announcement() for name, caller in self._callers.items()})
        self._slots = Slots(_concurrency(settings), self._callers)
        self._permits = {
            name: Permits(name, upstream.concurrency)
            for name, upstream in settings.upstreams.items()
            if upstream.concurrency
        }
        self._requests = Budget(settings.max_worker_request_bytes)
        self._claimers: dict[Partition, Claimer] = {}
        self._destinations = stop_destinations(self._callers)
        self._background, self._loops = Background(), Background(self._store.died)
        metrics.RUNNING.set_function(lambda: self._slots.used)

    def deliver_to(self, destinations: Callable[[Store], dict[str, Destination]]) -> None:
        """Call it before `run`."""
        self._destinations |= destinations(self._store)

    def on_join(self, partition: Partition) -> None:
        restartable = frozenset(name for name, caller in self._callers.items() if caller.is_repeatable)
        runner = Runner(partition, self._new_attempt, self._requests, self._background)
        self._claimers[partition] = claimer = Claimer(partition, self._slots, restartable, self._permits, runner)
        for loop in (claimer, runner.flusher, Dispatcher(partition, self._destinations, self._background)):
            self._loops.start(loop.run())
        for upstream, permits in self._permits.items():
            if self._store.partition_of(home_of(upstream)) is partition:
                self._loops.start(Line(partition, permits, self._slots, self._claimer_of).run())

    def _claimer_of(self, task_id: str) -> Claimer:
        return self._claimers[self._store.partition_of(task_id)]

    def on_notice(self, partition: Partition, notice: Notice) -> None:
        claimer, (has_tasks, has_permits, revoked) = self._claimers[partition], orders_in(notice)
        for fence in revoked:
            claimer.runner.revoke(fence)
        if has_tasks:
            claimer.wake()
        for permits in self._permits.values() if has_permits else ():
            permits.changed.set()

    def resync(self, partition: Partition) -> None:
        self._claimers[partition].resync()

    def _new_attempt(self, claim: Claim, flusher: Flusher, memory: Loan, permit: Permit) -> Attempt:
        buffer = WriteBuffer(claim, flusher.flush, self._settings.max_answer_bytes)
        callers = self._chains[claim.job.about.upstream]
        return (PassThrough if claim.job.call else Attempt)(buffer, flusher, callers, self._settings, memory, permit)

    def why_not_ready(self) -> ApiError | None:
        if self._slots.closed:
            return ApiError(503, "shutting_down", "This worker is shutting down.")
        return ApiError(503, "redis_unavailable", fault) if (fault := self._store.fault) else None

    async def run(self, stop: asyncio.Event, hurry: asyncio.Event, started: Callable[[], None] | None) -> None:
        """After `stop`, finishes its tasks until drain_timeout or `hurry`, then hands over the rest."""
        async with self._store:
            try:
                if started:
                    started()
                else:
                    log.info("worker started", extra={"fields": {"upstreams": list(self._callers)}})
                await run_unless_died(self._drain_after(stop, hurry), self._store.died)
            finally:
                await self._loops.close()
                await self._background.close()

    async def _drain_after(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        await stop.wait()
        self._slots.closed = True
        for claimer in self._claimers.values():
            claimer.wake()  # Its next claim tells Redis that it has no room.
        log.info("worker draining", extra={"fields": {"tasks": self._slots.used}})
        reached_at = time.monotonic()

        def can_finish_more() -> bool:
            nonlocal reached_at
            reached_at = reached_at if self._store.fault else time.monotonic()
            return self._is_busy() and not hurry.is_set() and time.monotonic() < reached_at + DRAIN_WITHOUT_REDIS_FOR

        await wait_while(can_finish_more, self._settings.drain_timeout)
        for claimer in self._claimers.values():
            claimer.revoke_all()
        await wait_while(self._is_busy, HAND_OVER_WITHIN)

    def _is_busy(self) -> bool:
        return bool(self._slots.used or self._slots.reserved)


def _concurrency(settings: Settings) -> int:
    if (most := most_connections(settings)) < settings.worker_concurrency:
        log.warning("This worker can run only %d tasks at once. Raise `ulimit -n`, or max_open_files if set.", most)
    return min(most, settings.worker_concurrency)


async def run_worker(
    settings: Settings,
    stop: asyncio.Event,
    hurry: asyncio.Event,
    *,
    listen: bool = False,
    started: Callable[[], None] | None = None,
) -> None:
    worker = Worker(settings)
    async with AsyncExitStack() as exits:
        if settings.webhooks:
            session = await exits.enter_async_context(webhook_session())
            worker.deliver_to(lambda store: webhook_destinations(store, session))
        if listen:
            await exits.enter_async_context(serving_health(settings, worker.why_not_ready))
        await worker.run(stop, hurry, started)
