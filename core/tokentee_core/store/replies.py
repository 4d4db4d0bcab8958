"""What a gateway does with the reply of a pass-through task."""

from tokentee_core.errors import task_not_found
from tokentee_core.passthrough import BLOCK
from tokentee_core.store.codec import replying
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import BULK_BYTES
from tokentee_core.store.records import ReplyPage


async def read_reply(store: Store, tenant: str, task_id: str, offset: int, *, in_bulk: bool = False) -> ReplyPage:
    """Also has Redis send this gateway what follows."""
    partition, blocks = store.partition_of(task_id), BULK_BYTES // BLOCK if in_bulk else 1
    call = replying.read_reply(tenant, task_id, store.member, offset // BLOCK, blocks)
    if page := await (partition.run_bulk if in_bulk else partition.run)(call):
        return page
    raise task_not_found()


async def give_up(store: Store, tenant: str, task_id: str, *, has_hung_up: bool) -> None:
    """After a hang-up, the task runs on if anyone else watches it."""
    call = replying.give_up(tenant, task_id, store.member if has_hung_up else "")
    if await store.partition_of(task_id).run_durably(call) is None:
        raise task_not_found()


async def find_by_stop_path(store: Store, tenant: str, upstream: str, path: str) -> str | None:
    for partition in store.partitions:
        if task_id := await partition.run(replying.find_by_stop_path(tenant, upstream, path)):
            return task_id
    return None
