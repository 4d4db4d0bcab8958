"""The scripts of the outbox."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tokentee_core.store.codec.script import ScriptCall, millis, unchanged
from tokentee_core.store.records import (
    DeletedTask,
    OutboxItem,
    StopCall,
)

decode_stop_call = msgspec.json.Decoder(StopCall).decode
decode_deleted_task = msgspec.json.Decoder(DeletedTask).decode


def stop_destination(upstream: str) -> str:
    return f"stop:{upstream}"


def webhook_destination(tenant: str) -> str:
    return f"webhook:{tenant}"


def take_outbox(most: int, hidden_for: float, destinations: Iterable[str]) -> ScriptCall[list[OutboxItem]]:
    def decode(rows: Any) -> list[OutboxItem]:
        return [OutboxItem(destination.decode(), item_id.decode(), *rest) for destination, item_id, *rest in rows]

    return ScriptCall("take_outbox", (most, millis(hidden_for), *destinations), decode)


def settle_outbox(item: OutboxItem, retry_after: float | None) -> ScriptCall[None]:
    delay = "" if retry_after is None else millis(retry_after)
    return ScriptCall("settle_outbox", (item.destination, item.id, delay), unchanged)
