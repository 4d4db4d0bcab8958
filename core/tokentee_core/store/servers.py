"""What each Redis primary says of itself. It comes from INFO, since managed services refuse CONFIG."""

import asyncio
from collections.abc import Iterable

from msgspec import Struct

from tokentee_core.store.partition import Partition

OLDEST_REDIS = 7
"""The first version with sharded pub/sub. Every Valkey is newer."""


class Server(Struct, rename="camel"):
    """None stands for what the server does not say."""

    product: str
    version: str | None
    max_memory: int | None
    eviction_policy: str | None
    append_only: bool | None


async def describe_primaries(partitions: Iterable[Partition]) -> list[Server]:
    one_each = {partition.commands.address: partition for partition in partitions}
    return await asyncio.gather(*map(describe_server, one_each.values()))


async def describe_server(partition: Partition) -> Server:
    text = (await partition.commands.call(("INFO",))).decode(errors="replace")
    info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    return Server(
        product="Valkey" if "valkey_version" in info else "Redis",
        version=info.get("valkey_version") or info.get("redis_version"),
        max_memory=int(info["maxmemory"]) if "maxmemory" in info else None,
        eviction_policy=info.get("maxmemory_policy"),
        append_only=info["aof_enabled"] == "1" if "aof_enabled" in info else None,
    )
