"""Runs a provider without I/O."""

import itertools
import json
from contextlib import suppress

import msgspec

from tokentee.events import Done, Error
from tokentee.message import Message
from tokentee_core.config.upstream import Upstream
from tokentee_core.entries import pack, unpack
from tokentee_workers.failure import Failure
from tokentee_workers.providers import providers


class Listener:
    """Takes no event before the reply has ended."""

    def message(self):
        return Message()

    on_provider_data = on_stop_path = on_complete = lambda *_: None


def read(kind, *pieces, limit=1 << 20, **options):
    """What a viewer would end with. Events go through their stored form, which checks their types."""
    message, provider = Message(), providers()[kind](Upstream(kind=kind, options=options), limit, Listener())
    try:
        for piece in pieces:
            if not provider.finished:
                provider.feed(piece)
        done = provider.end(orderly=True)
    except Failure as failure:
        done = Done("failed", error=Error(failure.code, failure.message, failure.status, failure.upstream_code))
    provider.close()
    done.usage, done.provider_data = provider.usage, provider.provider_data
    done.model = provider.model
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


def parts(task, kind):
    return [{name: part[name] for name in part if name != "type"} for part in task["parts"] if part["type"] == kind]


def data(task, name):
    return [part["data"] for part in parts(task, "data") if part["name"] == name]
