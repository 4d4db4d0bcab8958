import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentee.events import Delta, Snapshot
from tokentee_core.store.earlier import Earlier
from tokentee_workers.attempt.seams import PrefillSeam
from tokentee_workers.providers import providers
from tokentee_workers.upstream import breaker


@pytest.mark.parametrize(
    ("old", "new", "joined"),
    [
        ("One, ", " two", "One, two"),
        ("One,\n\n", "\n\nTwo", "One,\n\nTwo"),
        ("One, ", "\ntwo", "One, \ntwo"),
        ("One, ", "One, two", "One, two"),
        (" One", "One two", " One two"),
        ("ha ha", " ha", "ha ha ha"),
        ("One two", "One three", "One twoOne three"),
        ("One", "One", "One"),
    ],
)
@given(st.integers(1, 10))
def test_the_answer_is_the_same_however_the_new_text_is_cut(old, new, joined, step):
    seam = PrefillSeam(Earlier(Snapshot(text=old), None, b""), providers()["openai"])
    kept = [event for at in range(0, len(new), step) for event in seam.events([Delta(new[at : at + step])])]
    assert old + "".join(event.text for event in kept + seam.events([], is_last=True)) == joined


def test_a_skipped_upstream_gets_one_task_once_its_time_has_passed(monkeypatch):
    monkeypatch.setattr(breaker.time, "monotonic", lambda: now)
    now, tripped = 0, breaker.Breaker()
    for _ in range(3):
        tripped.failed(None)
    assert not tripped.admits()
    now = 31
    assert [tripped.admits(), tripped.admits()] == [True, False]
    tripped.succeeded()
    assert tripped.admits()
