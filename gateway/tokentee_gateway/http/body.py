"""Reads a JSON body within limits of size, time and shape."""

import asyncio
import codecs
from array import array
from itertools import accumulate

import msgspec
from starlette.requests import ClientDisconnect, Request

from tokentee.errors import ApiError
from tokentee_core.blobs import Blobs
from tokentee_core.budget import FREE_BYTES, Loan
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.config.settings import Settings
from tokentee_core.errors import invalid

LARGEST_HEAD = 1 << 16
"""The limit on a request's URL and headers, which the server applies."""
MOST_VALUES = 250_000
"""Decoded, a value takes up to thirty times the bytes that it took in the body."""
BYTES_PER_VALUE = 64
DEEPEST = 128
LONGEST_NUMBER = 400
"""Converting digits takes quadratic time, which adds up only in a large body."""

_BLOCK = 1 << 16
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


async def read_json[T](request: Request, settings: Settings, type_: type[T], memory: Loan, blobs: Blobs | None) -> T:
    """The body and its values are charged to `memory`. What goes to `blobs` is missing from the values."""
    data = await _read(request, settings, memory, blobs)
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    await memory.take(await check_shape(data) * BYTES_PER_VALUE)
    await yield_after_bulk(len(data))
    try:
        value = msgspec.json.decode(data, type=type_)
    except msgspec.ValidationError as error:
        raise invalid(str(error)[:300]) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ApiError(400, "invalid_json", f"The body is not valid JSON in UTF-8: {error}") from None
    await yield_after_bulk(len(data))
    return value


async def _read(request: Request, settings: Settings, memory: Loan, blobs: Blobs | None) -> bytearray:
    limit, expected = settings.max_body_bytes, int(request.headers.get("content-length", 0))
    if expected > limit:
        raise _too_large(limit)
    await memory.take(expected)
    data, size = bytearray(), 0
    try:
        async with asyncio.timeout(settings.body_timeout):
            async for piece in request.stream():
                data += blobs.take_out(piece) if blobs and size else piece
                if (size := size + len(piece)) > limit:
                    raise _too_large(limit)
                if size > max(memory.size, FREE_BYTES):  # It comes in chunks, with no length given.
                    await memory.take(size)
    except TimeoutError, ClientDisconnect:
        raise ApiError(408, "body_timeout", "The body did not arrive in time (body_timeout).") from None
    return data


def _too_large(limit: int) -> ApiError:
    return ApiError(413, "body_too_large", f"The body is larger than {limit} bytes (max_body_bytes).")


def _shortened(block: bytes | bytearray) -> bytes | bytearray:
    """A block without punctuation, such as base64, has no shape. Its first byte stays, since that may be escaped."""
    return block if any(mark in block for mark in b'"\\[]{},') else block[:1]


async def check_shape(data: bytes | bytearray) -> int:
    """Judges JSON without decoding it, and returns about how many values it has at most.

    Every step is one pass in C, and what strings hold does not count against the limits.
    """
    if len(data) < MOST_VALUES and data.count(b"[") + data.count(b"{") <= DEEPEST:
        return data.count(b",")
    data = b"".join(map(_shortened, (data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK))))
    for escape in (b"\\\\", b'\\"') if b"\\" in data else ():
        await yield_after_bulk(len(data))
        data = data.replace(escape, b"__")
    await yield_after_bulk(len(data))
    most_quotes = 4 * MOST_VALUES  # A value and its key have two each.
    parts = data.split(b'"', most_quotes + 1)
    skeleton = b"".join(parts[::2])
    brackets = skeleton.translate(_STEPS, _NOT_BRACKETS)
    values = max(skeleton.count(b","), len(brackets) // 2)
    if len(parts) > most_quotes + 1 or values > MOST_VALUES:
        raise ApiError(413, "body_too_complex", f"The body holds more than {MOST_VALUES} JSON values.")
    if max(accumulate(array("b", brackets)), default=0) > DEEPEST:
        raise ApiError(413, "body_too_complex", f"The body is nested more than {DEEPEST} levels deep.")
    if b"0" * (LONGEST_NUMBER + 1) in skeleton.translate(_ZEROS):
        raise ApiError(413, "body_too_complex", f"The body holds a number of more than {LONGEST_NUMBER} digits.")
    return values
