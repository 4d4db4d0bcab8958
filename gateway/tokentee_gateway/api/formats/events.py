"""The events as they are, in SSE or NDJSON."""

import random
from typing import ClassVar, Self

from tokentee_core.entries import as_object
from tokentee_gateway.fanout.format import OutputFormat, Tag


class Sse(OutputFormat):
    __slots__ = ()

    preamble = b"\n"

    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        return as_object(head, body, b"id: %b\ndata: {%b" % (event_id, tag.fields), b"\n\n")

    def cut_off(self) -> bytes:
        """Spreads out the EventSources that are about to reconnect."""
        return b"retry: %d\n\n" % random.randint(100, 2000)

    def copy(self) -> Self:
        return type(self)()


class Ndjson(OutputFormat):
    __slots__ = ()

    headers: ClassVar = {"content-type": "application/x-ndjson"}
    heartbeat = b'{"type":"ping"}\n'

    def encode(self, tag: Tag, event_id: bytes, head: bytes, body: bytes) -> bytes:
        return as_object(head, body, b'{"id":"%b",%b' % (event_id, tag.fields), b"\n")

    def copy(self) -> Self:
        return type(self)()
