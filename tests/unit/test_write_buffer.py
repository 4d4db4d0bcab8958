import asyncio

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.writing import claim, writes_in
from tokentee.events import Data, Delta, Done, Queued, Reasoning, Snapshot, Text, ToolCallPiece
from tokentee.message import Message
from tokentee_core.entries import unpack
from tokentee_core.store.codec.appending import Batch
from tokentee_core.store.records import StopCall
from tokentee_workers.writing.write_buffer import FULL, LONGEST_RECORD, WriteBuffer


def new_buffer(on_pending=lambda _: None):
    return WriteBuffer(claim(), on_pending, 1 << 26)


def take(buffer, room=1000):
    batch = Batch()
    batch.room = room
    buffer.take(batch)
    return [write[1:] for write in writes_in(batch.arguments)]


def test_neighbouring_pieces_merge_and_later_ones_join_their_record():
    told = []
    buffer = new_buffer(told.append)
    buffer.add([Delta("a"), Delta("b"), Reasoning("c"), Delta("d")])
    assert (take(buffer), told) == ([(b"d", b"ab", False), (b"r", b"c", False), (b"d", b"d", False)], [buffer])
    buffer.add([Delta("e"), Delta("f")])
    assert take(buffer) == [(b"d", b"ef", True)]


def test_a_record_stops_growing():
    buffer = new_buffer()
    buffer.add([Delta("x" * LONGEST_RECORD), Delta("y")])
    assert take(buffer)[1] == (b"d", b"y", False)


def test_only_the_latest_provider_data_is_sent():
    buffer = new_buffer()
    for number in range(3):
        buffer.set_provider_data({"n": number})
    assert take(buffer) == [(b"p", b'{"n":2}', False)]


def test_a_full_buffer_says_when_it_has_room_again():
    buffer, calls = new_buffer(), []
    buffer.add([Data("big", "x" * FULL), Data("big", "y" * FULL)])
    buffer.on_room = lambda: calls.append(buffer.unconfirmed_bytes)
    while buffer.unconfirmed_bytes > FULL:
        assert not calls
        take(buffer, room=1)
        buffer.confirm()
    assert calls == [buffer.unconfirmed_bytes]


async def test_stored_waits_for_what_is_pending_and_for_what_is_in_flight():
    buffer = new_buffer()
    buffer.add([Delta("a"), Done("completed")])
    stored = asyncio.create_task(buffer.stored())
    for _ in range(2):
        take(buffer, room=1)
        await asyncio.sleep(0)
        assert not stored.done()
        buffer.confirm()
    await asyncio.wait_for(stored, 5)


def test_a_resend_has_the_whole_answer_and_what_is_kept_beside_it():
    buffer = new_buffer()
    buffer.add([Delta("lost ")])
    buffer.set_provider_data({"id": 1})
    buffer.set_stop_call(StopCall({}, "/stop", {}))
    take(buffer)
    buffer.add([Delta("pending"), Done("completed")])

    buffer.resend()

    snapshot, data, stop, done = take(buffer)
    assert unpack(*snapshot[:2]) == Snapshot(2, {"k": 1}, "lost pending", parts=[Text("lost pending")])
    assert (data[1], stop[0], unpack(*done[:2])) == (b'{"id":1}', b"sup", Done("completed"))


PIECES = st.text('a\t"你', min_size=1, max_size=3)
EVENTS = st.one_of(
    st.builds(Delta, PIECES),
    st.builds(Reasoning, PIECES),
    st.builds(ToolCallPiece, st.just(0), st.just("id"), st.just("f"), PIECES),
    st.builds(Data, PIECES),
)


@given(st.lists(EVENTS | st.sampled_from(["take", "fold", "resend", "provider data"]), max_size=40))
def test_whatever_happens_in_between_the_records_fold_to_the_answer(steps):
    buffer, expected, records = new_buffer(), Message(), []
    expected.apply(Queued(2, {"k": 1}))

    def store(writes):
        for head, body, joins in writes:
            if joins:
                assert records[-1][0] == head
                records[-1][1] += body
            elif head != b"p":
                records.append([head, body])

    actions = {
        "take": lambda: store(take(buffer, room=2)),
        "fold": buffer.message,
        "resend": buffer.resend,
        "provider data": lambda: buffer.set_provider_data({}),
    }
    for step in steps:
        if isinstance(step, str):
            actions[step]()
        else:
            buffer.add([step])
            expected.apply(step)
    store(take(buffer))

    stored = Message()
    for event in (Queued(2, {"k": 1}), *(unpack(*record) for record in records)):
        stored.apply(event)
    assert stored.snapshot() == buffer.message().snapshot() == expected.snapshot()
