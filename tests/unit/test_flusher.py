import asyncio

import pytest

from tests.unit.writing import claim, writes_in
from tokentee.events import Data, Delta, Done
from tokentee_core.errors import Unavailable
from tokentee_workers.writing.flusher import Flusher
from tokentee_workers.writing.write_buffer import WriteBuffer


class ScriptedPartition:
    """Has the flusher wait until the test answers each append."""

    member = "worker"

    def __init__(self):
        self.calls, self.buffers, self.refused = asyncio.Queue(), [], []
        self.flusher = Flusher(self, lambda: self.buffers, self.refused.append)

    def buffer(self, name, tenant="tenant"):
        self.buffers.append(WriteBuffer(claim(name, tenant), self.flusher.flush, 1 << 26))
        return self.buffers[-1]

    async def run(self, call):
        reply = asyncio.get_running_loop().create_future()
        self.calls.put_nowait((call.arguments, reply))
        return call.decode(await reply)

    async def next_batch(self):
        """Returns its numbers and its writes. `self.reply` then takes the answer."""
        (_, previous, number, *writes), self.reply = await asyncio.wait_for(self.calls.get(), 5)
        return (previous, number), [(task, body) for task, _, body, _ in writes_in(writes)]

    def accept(self, *refused):
        self.reply.set_result([b"ok", *refused])


@pytest.fixture
async def redis():
    partition = ScriptedPartition()
    running = asyncio.create_task(partition.flusher.run())
    yield partition
    assert running.cancel()


async def test_all_that_comes_during_one_call_goes_in_the_next(redis):
    a, b = redis.buffer("a"), redis.buffer("b")
    a.add([Delta("1")])
    assert await redis.next_batch() == ((0, 1), [("a", b"1")])
    for buffer, text in ((b, "2"), (a, "3"), (b, "4")):
        buffer.add([Delta(text)])
    redis.accept()
    assert await redis.next_batch() == ((1, 2), [("b", b"24"), ("a", b"3")])


async def test_a_batch_without_a_reply_is_repeated_as_it_was(redis):
    buffer = redis.buffer("a")
    buffer.add([Delta("1")])
    first = await redis.next_batch()
    buffer.add([Delta("2")])
    redis.reply.set_exception(Unavailable("away"))
    assert await redis.next_batch() == first


async def test_a_refused_fence_is_reported_and_its_buffer_released(redis):
    buffer = redis.buffer("a")
    buffer.add([Delta("1")])
    await redis.next_batch()
    redis.accept(b"fence-a")
    await asyncio.wait_for(buffer.stored(), 5)
    assert redis.refused == [b"fence-a"]


async def test_after_lost_writes_even_an_idle_answer_is_sent_again(redis):
    redis.buffer("a").add([Delta("said")])
    await redis.next_batch()
    redis.accept()
    await redis.buffers[0].stored()
    redis.flusher.check_for_lost_writes()
    assert await redis.next_batch() == ((1, 2), [])
    redis.reply.set_result([b"lost", b"0"])
    numbers, ((_, snapshot),) = await redis.next_batch()
    assert (numbers, b'"type":"snapshot"' in snapshot, b'"text":"said"' in snapshot) == ((0, 3), True, True)


async def test_a_long_answer_does_not_keep_others_out_of_the_next_batch(redis):
    redis.buffer("long").add([Data("n")] * 5000)
    assert {task for task, _ in (await redis.next_batch())[1]} == {"long"}
    redis.buffer("short").add([Delta("x")])
    redis.accept()
    assert (await redis.next_batch())[1][0] == ("short", b"x")


async def test_a_wave_of_one_tenants_endings_does_not_keep_another_tenant_waiting(redis):
    for number in range(1000):
        redis.buffer(f"ending-{number}").add([Done("completed")])
    redis.buffer("other", tenant="another").add([Delta("x")])
    _, writes = await redis.next_batch()
    assert len(writes) < 1000
    assert [task for task, _ in writes[:3]] == ["ending-0", "other", "ending-1"]


async def test_a_batch_is_bounded_in_bytes_however_large_an_event_is(redis):
    redis.buffer("text").add([Delta("x" * 5_000_000)])
    redis.buffer("file").add([Data("file", "x" * 5_000_000)])
    for _ in range(10):
        assert 0 < sum(len(body) for _, body in (await redis.next_batch())[1]) < 400_000
        redis.accept()
