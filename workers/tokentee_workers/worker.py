"""A worker process: its start, its wiring and its orderly end."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import aiohttp
import msgspec

from tokentee.background import Background
from tokentee.errors import ApiError, SettingsError
from tokentee.overrides import override_params
from tokentee.settings import Settings
from tokentee.store.partitions import Partition, Store
from tokentee.store.work import Claim, Duty, Profile
from tokentee_workers import metrics
from tokentee_workers.caller import Caller, new_session
from tokentee_workers.duties import CallFailed, Duties, Lane
from tokentee_workers.journal import Journal
from tokentee_workers.pacer import Pacer
from tokentee_workers.relay import Relay
from tokentee_workers.shift import Shift, Slots
from tokentee_workers.status import serving_status
from tokentee_workers.webhooks import webhook_lanes

log = logging.getLogger(__name__)

STOP_BACKOFF = (1, 2, 5, 15, 60, 300)
HANDOVER = 2


async def _stop(caller: Caller, duty: Duty) -> None:
    if not await caller.stop(msgspec.json.decode(duty.payload)):
        raise CallFailed


class Worker:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        if not settings.upstreams:
            raise SettingsError(
                "A worker needs an upstream. Set TOKENTEE_UPSTREAM_URL, or add [upstreams.NAME] to tokentee.toml."
            )
        self.store = Store(settings, self)
        self._settings = settings
        self._callers = {name: Caller(session, upstream) for name, upstream in settings.upstreams.items()}
        self._slots = Slots(settings.worker_concurrency)
        self._pacer = Pacer()
        self._shifts: dict[Partition, Shift] = {}
        self._background = Background()
        self._lanes = webhook_lanes(self.store, session) | {
            f"stop:{name}": Lane(partial(_stop, caller), STOP_BACKOFF) for name, caller in self._callers.items()
        }
        offers = {name: msgspec.json.encode(caller.offer).decode() for name, caller in self._callers.items()}
        self._profile = msgspec.json.encode(
            Profile(self.store.member, self._slots.total, offers, list(settings.webhooks))
        )
        metrics.RUNNING.set_function(lambda: self._slots.used)

    def profile(self) -> bytes:
        return self._profile

    def joined(self, partition: Partition) -> None:
        restarts = {name: upstream.restarts for name, upstream in self._settings.upstreams.items()}
        self._shifts[partition] = Shift(partition, self._slots, restarts, self._new_relay, self._background)
        self._background.start(Duties(partition, self._lanes, self._background).run())

    def notified(self, partition: Partition, words: list[bytes]) -> None:
        shift = self._shifts[partition]
        for word in words:
            shift.wake.set() if word == b"claim" else shift.revoke(word)

    def missed(self, partition: Partition) -> None:
        self._shifts[partition].doubt()

    def _new_relay(self, claim: Claim, journal: Journal) -> Relay:
        caller = self._callers[claim.job.about.upstream]
        if claim.job.params:
            claim.job.params = override_params(claim.job.params, caller.upstream.overrides)
        return Relay(claim, journal, caller, self._pacer, self._settings)

    def why_not_ready(self) -> ApiError | None:
        if self._slots.closed:
            return ApiError(503, "shutting_down", "This worker is shutting down.")
        return ApiError(503, "redis_unavailable", fault) if (fault := self.store.fault) else None

    async def run(self, stop: asyncio.Event, hurry: asyncio.Event, started: Callable[[], None] | None) -> None:
        """After `stop`, finishes its tasks until drain_timeout or `hurry`, then hands over the rest."""
        async with self.store:
            try:
                if started:
                    started()
                else:
                    log.info("worker started", extra={"fields": {"upstreams": list(self._callers)}})
                await stop.wait()
                self._slots.closed = True
                for shift in self._shifts.values():
                    shift.wake.set()
                log.info("worker draining", extra={"fields": {"tasks": self._slots.used}})
                await self._until_idle(self._settings.drain_timeout, hurry)
                for shift in self._shifts.values():
                    shift.revoke_all()
                await self._until_idle(HANDOVER, asyncio.Event())
            finally:
                await self._background.close()

    async def _until_idle(self, seconds: float, hurry: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while (self._slots.used or self._slots.reserved) and loop.time() < deadline and not hurry.is_set():
            await asyncio.sleep(0.02)


async def run_worker(
    settings: Settings,
    stop: asyncio.Event,
    hurry: asyncio.Event,
    *,
    listen: bool = False,
    started: Callable[[], None] | None = None,
) -> None:
    async with new_session() as session:
        worker = Worker(settings, session)
        async with serving_status(settings, worker.why_not_ready) if listen else nullcontext():
            await worker.run(stop, hurry, started)
