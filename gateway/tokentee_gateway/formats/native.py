"""The events as they are, in SSE or NDJSON."""

import random
from typing import ClassVar, Self

from tokentee.entries import as_object
from tokentee_gateway.formats.base import Format, Tag


class Sse(Format):
    __slots__ = ()

    greeting = b"\n"

    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        return b"id: %b\ndata: %b\n\n" % (event_id, as_object(head, body, tag.fields))

    def farewell(self) -> bytes:
        """Spreads out the EventSources that are about to reconnect."""
        return b"retry: %d\n\n" % random.randint(100, 2000)

    def fork(self) -> Self:
        return type(self)()


class Ndjson(Format):
    __slots__ = ()

    headers: ClassVar = {"content-type": "application/x-ndjson"}
    heartbeat = b'{"type":"ping"}\n'

    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        return as_object(head, body, b'"id":"%b",%b' % (event_id, tag.fields)) + b"\n"

    def fork(self) -> Self:
        return type(self)()
