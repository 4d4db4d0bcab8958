"""Judging a body's JSON without decoding it."""

import asyncio
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentee.errors import ApiError
from tokentee_gateway.http import body as bodies
from tokentee_gateway.http.body import DEEPEST


def check_shape(data):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(bodies.check_shape(data))


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(depth_of, inner), default=0)


awkward = st.text('"\\[]{},é\n', max_size=6)
values = st.recursive(awkward, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3))


@given(values, st.integers(1, 9))
def test_depth_is_judged_exactly_whatever_the_strings_hold(value, block):
    room = DEEPEST - depth_of(value)
    deepest = b"[" * room + json.dumps(value).encode() + b"]" * room
    with patch.object(bodies, "_BLOCK", block):
        check_shape(deepest)
        with pytest.raises(ApiError, match="nested"):
            check_shape(b"[%b]" % deepest)


def test_only_values_outside_strings_count(monkeypatch):
    monkeypatch.setattr(bodies, "MOST_VALUES", 10)
    check_shape(json.dumps({"csv": '1,"2",[3]\\' * 100, "few": [1] * 8}).encode())
    for many in ([1] * 12, {str(n): "" for n in range(30)}, [[[[[]]]]] * 3):
        with pytest.raises(ApiError, match="values"):
            check_shape(json.dumps(many).encode())
