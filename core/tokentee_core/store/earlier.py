"""What a worker reads of a task's earlier attempts, in order to go on from them."""

from typing import NamedTuple

from tokentee.events import Snapshot
from tokentee_core.passthrough import BLOCK, ReplyHead
from tokentee_core.store.codec import reading, replying
from tokentee_core.store.partition import BULK_BYTES, Partition
from tokentee_core.store.records import Claim
from tokentee_core.store.transcripts import Rewritten, fold


class Earlier(NamedTuple):
    answer: Snapshot
    head: ReplyHead | None
    reply: bytes


async def read_earlier(partition: Partition, claim: Claim) -> Earlier | None:
    """Returns None if Redis no longer has all of it."""
    tenant, task_id = claim.job.tenant, claim.task_id.decode()
    _, found = await partition.run_bulk(reading.read_tasks(tenant, [task_id], False, BULK_BYTES))
    try:
        answer = (await fold(partition, found[0].part)).snapshot() if found else None
    except Rewritten:
        return None
    head, reply = None, bytearray()
    while claim.job.call:
        page = await partition.run_bulk(
            replying.read_reply(tenant, task_id, "", len(reply) // BLOCK, BULK_BYTES // BLOCK)
        )
        if page is None:
            return None
        head, reply = page.head, reply + page.data
        if not page.has_more:
            break
    return Earlier(answer, head, bytes(reply)) if answer and not answer.parts_omitted else None


async def is_unfinished(partition: Partition, claim: Claim) -> bool:
    _, found = await partition.run(reading.read_tasks(claim.job.tenant, [claim.task_id.decode()], False, 0))
    return bool(found) and not found[0].part.ended
