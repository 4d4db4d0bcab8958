"""Which channel a task belongs to."""

from tokentee.store.partitions import Store
from tokentee.store.topics import topic_of


async def is_in_channel(store: Store, tenant: str, channel: str, task_id: str) -> bool:
    topic: bytes | None = await store.partition_of(task_id).run("channel_of", task_id)
    return topic == topic_of(tenant, channel).encode()
