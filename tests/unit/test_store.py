"""The scripts, on fakeredis. What depends on timing or faults is tested on real servers."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest
from fakeredis import FakeAsyncRedis

from tokentee.errors import ApiError
from tokentee.events import Data, Delta, Done, Reasoning, ToolCall, ToolCallPiece
from tokentee_core.config.settings import Settings
from tokentee_core.store import tasks, work
from tokentee_core.store.codec.appending import Batch, WritesLost
from tokentee_core.store.connection.scripts import SOURCES
from tokentee_core.store.membership import Store
from tokentee_core.store.partition import Partition
from tokentee_core.store.records import Demand, Submission
from tokentee_core.store.submit import submit as submit_task
from tokentee_core.store.transcripts import read_task
from tokentee_workers.writing.write_buffer import WriteBuffer


async def run_in_order(redis, *commands):
    return [await redis.execute_command(*command) for command in commands][-1]


@pytest.fixture
async def store():
    redis = FakeAsyncRedis(protocol=2)
    for source in SOURCES.values():
        await redis.script_load(source)
    store = Store(Settings(redis_url="redis://unused", max_unfinished_per_tenant=5), role=None)
    partition = Partition(None, "tokentee", "0", store.member, SimpleNamespace(resync=print, on_notice=print), print)
    for link in partition.links:
        link.call = partial(run_in_order, redis)
    store._partitions.append(partition)
    return store


async def submit(store, tenant="a", **fields):
    return await submit_task(store, Submission(tenant=tenant, **{"request": {"q": 1}} | fields))


async def claim(store, count=1):
    partition = store.partitions[0]
    claims, _ = await work.claim(partition, Demand(0, 100, count, {"default": count}, frozenset(["default"])))
    return [await work.fetch_job(partition, claimed) for claimed in claims]


def batch_of(claimed, *events):
    buffer, batch = WriteBuffer(claimed, lambda _: None, 1 << 26), Batch()
    buffer.add(events)
    buffer.take(batch)
    return batch


async def test_events_fold_into_the_task(store):
    receipt = await submit(store, metadata={"k": "v"})
    (claimed,) = await claim(store)
    events = [
        Reasoning("hm"),
        Delta('a\t"'),
        Delta("\n你"),
        ToolCallPiece(0, "c", "f", "{"),
        ToolCallPiece(0, "c", "f", "}"),
    ]
    await work.append(store.partitions[0], 0, 1, batch_of(claimed, *events, Data("n", [1]), Done("completed", "stop")))
    task = await read_task(store, "a", receipt.task_id)
    assert (task.text, task.reasoning, task.tool_calls) == ('a\t"\n你', "hm", [ToolCall("c", "f", "{}")])
    assert (task.status, task.finish_reason, task.metadata, task.data[0].data) == ("completed", "stop", {"k": "v"}, [1])
    assert await read_task(store, "b", receipt.task_id) is None


async def test_a_repeated_batch_is_ignored_and_a_missing_one_noticed(store):
    receipt, partition = await submit(store), store.partitions[0]
    batch = batch_of((await claim(store))[0], Delta("once"))
    for _ in range(2):
        await work.append(partition, 0, 1, batch)
    with pytest.raises(WritesLost):
        await work.append(partition, 2, 3, batch)
    assert (await read_task(store, "a", receipt.task_id)).text == "once"


async def test_writes_after_a_cancel_or_with_another_fence_are_refused(store):
    receipt, partition = await submit(store), store.partitions[0]
    (claimed,) = await claim(store)
    assert await work.append(partition, 0, 1, batch_of(claimed._replace(fence=b"1"), Delta("zombie"))) == [b"1"]
    await tasks.cancel(store, "a", receipt.task_id)
    assert await work.append(partition, 1, 2, batch_of(claimed, Done("completed"))) == [claimed.fence]
    task = await read_task(store, "a", receipt.task_id)
    assert (task.status, task.text) == ("cancelled", "")


async def test_submitting_is_idempotent_whatever_the_order_of_keys(store):
    first = await submit(store, msg_id="m", request={"x": 1, "y": 2})
    again = await submit(store, msg_id="m", request={"y": 2, "x": 1})
    assert (again.task_id, again.is_new) == (first.task_id, False)
    assert (await submit(store, "b", msg_id="m")).task_id != first.task_id
    with pytest.raises(ApiError) as refusal:
        await submit(store, msg_id="m", request={"x": 2})
    assert refusal.value.status == 409
    assert len(await claim(store, 10)) == 2


async def test_tenants_take_turns(store):
    for tenant in "aaaabb":
        await submit(store, tenant)
        await asyncio.sleep(0)
    assert "".join(claimed.job.tenant for claimed in await claim(store, 10)) == "ababaa"
