"""Runs a format without I/O."""

import itertools
import json
from contextlib import suppress

import msgspec

from tokentee.entries import pack, unpack
from tokentee.events import Done, Error
from tokentee.message import Message
from tokentee.upstream import Upstream
from tokentee_workers.failure import Failure
from tokentee_workers.providers import formats


def read(kind, *pieces, limit=1 << 20, **settings):
    """What a viewer would end with. Events go through their stored form, which checks their types."""
    message = Message()

    def so_far():
        copy = Message()
        copy.apply(message.snapshot())
        return copy

    provider = formats()[kind](Upstream(kind=kind, **settings), limit, so_far)
    try:
        for piece in pieces:
            if not provider.finished:
                provider.feed(piece)
        done = provider.end(orderly=True)
    except Failure as failure:
        done = Done("failed", error=Error(failure.code, failure.message, failure.status))
    provider.wrap_up()
    done.usage, done.provider_data = provider.usage, provider.provider_data
    for event in (*provider.events, done):
        message.apply(unpack(*pack(event)))
    return msgspec.to_builtins(message.snapshot()) | msgspec.to_builtins(message.done)


def cut_up(data, rng, cuts):
    places = sorted(rng.randrange(len(data) + 1) for _ in range(cuts))
    return [data[start:end] for start, end in itertools.pairwise([0, *places, len(data)])]


def calls_of(task):
    """Names and parsed arguments. Arguments that do not parse stay text."""
    calls = [{"name": call["name"], "arguments": call["arguments"]} for call in task["toolCalls"]]
    for call in calls:
        with suppress(ValueError):
            call["arguments"] = json.loads(call["arguments"])
    return calls
