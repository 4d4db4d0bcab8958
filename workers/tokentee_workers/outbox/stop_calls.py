"""Makes the stop calls that the task's own worker could not."""

from collections.abc import Mapping
from functools import partial

from tokentee_core.store.codec.dispatching import decode_stop_call, stop_destination
from tokentee_core.store.records import OutboxItem
from tokentee_workers.outbox.dispatcher import DeliveryFailed, Destination
from tokentee_workers.upstream.caller import Caller

BACKOFF = (1, 2, 5, 15, 60, 300)


def stop_destinations(callers: Mapping[str, Caller]) -> dict[str, Destination]:
    return {stop_destination(name): Destination(partial(_deliver, callers, name), BACKOFF) for name in callers}


async def _deliver(callers: Mapping[str, Caller], upstream: str, item: OutboxItem) -> None:
    stop_call = decode_stop_call(item.payload)
    if not ((caller := callers.get(stop_call.upstream or upstream)) and await caller.stop(stop_call)):
        raise DeliveryFailed
