"""Events as they are stored and passed between processes: a short head and a body of JSON.

An event that carries a piece of text keeps only that piece, already escaped, as its body. Neighbours with the same
head therefore merge by joining bytes, and a gateway serves them without parsing. Neither part ever holds a raw tab or
line break, which leaves those free as separators.
"""

from typing import Any

import msgspec

from tokentee.events import Delta, Done, Event, Reasoning, ToolCallPiece

DELTA = b"d"
REASONING = b"r"
TOOL_CALL = b"t"  # Followed by the JSON up to the piece, so that each call has a head of its own.
WHOLE = b"e"
DONE = b"z"
FRAGMENT = b"x"
"""A part of a large WHOLE or DONE on its way to Redis. In a notice, it says that such an event must be read there."""

REFUSAL = "refusal"
"""The name of a `data` event that says that the text is a refusal."""
WITHDRAWN_CALL = "withdrawn_tool_call"
"""The name of the `data` that a tool call becomes if the answer's ending says that it must not be run."""

_OPENINGS = {DELTA: b'"type":"delta","text":"', REASONING: b'"type":"reasoning","text":"'}
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


def to_json(value: Any) -> bytes:
    """JSON that stays one line even for readers that also split at Unicode's line separators."""
    data = _encode(value)
    if data.isascii():
        return data
    return (
        data.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029").replace(b"\xc2\x85", rb"\u0085")
    )


def pack(event: Event) -> tuple[bytes, bytes]:
    if type(event) is Delta:
        return DELTA, to_json(event.text)[1:-1]
    if type(event) is Reasoning:
        return REASONING, to_json(event.text)[1:-1]
    if type(event) is ToolCallPiece:
        named = {"type": "tool_call", "index": event.index, "callId": event.call_id, "name": event.name}
        opening = to_json(named | ({"kind": event.kind} if event.kind else {}) | {"arguments": ""})[1:-2]
        return TOOL_CALL + opening, to_json(event.arguments)[1:-1]
    return DONE if type(event) is Done else WHOLE, to_json(event)


def is_piece(head: bytes) -> bool:
    return head != WHOLE and head != DONE


def is_plain_data(body: bytes) -> bool:
    """Whether a whole event is `data` other than a file."""
    return body.startswith(b'{"type":"data"') and not body.startswith(b'{"type":"data","name":"file"')


def as_object(head: bytes, body: bytes, opening: bytes = b"{", after: bytes = b"") -> bytes:
    """The event as a JSON object. `opening` is all that precedes its own fields, so that a body is copied only once."""
    if head == WHOLE or head == DONE:  # noqa: SIM109 - twice as fast as a tuple of globals
        return b"".join((opening, memoryview(body)[1:], after))
    return b'%b%b%b"}%b' % (opening, _OPENINGS.get(head) or head[1:], body, after)


def unpack(head: bytes, body: bytes) -> Event:
    event: Event = _decode(as_object(head, body))
    return event
