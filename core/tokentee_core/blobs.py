"""Takes long runs of base64, such as images, out of a JSON text while that is decoded and encoded again.

Decoding or encoding 30 MB is one step that nothing can interrupt, and filling that much new memory takes up to 0.1 s.
"""

import secrets
import string
from collections.abc import Iterable, Iterator

KEPT_BYTES = 1 << 17
"""So much of a run stays in the text. No field but the request may be this long, so no other can hide a blob."""

_BASE64 = (string.ascii_letters + string.digits + "+/-_=").encode()
_NUMBER_DIGITS = 6


class Blobs:
    """JSON writes these characters as they are, so a blob is the same in the text that is encoded later."""

    def __init__(self) -> None:
        self._blobs: list[list[bytes]] = []
        self._mark = b""
        self._run = 0
        self._is_taking = False

    def take_out(self, piece: bytes) -> bytes:
        """Takes the text's next piece, and returns what stands in its place."""
        if piece.translate(None, _BASE64):
            self._run, self._is_taking = 0, False
            return piece
        if self._run < KEPT_BYTES:
            self._run += len(piece)
            return piece
        if self._is_taking:
            self._blobs[-1].append(piece)
            return b""
        self._blobs.append([piece])
        self._mark, self._is_taking = self._mark or secrets.token_hex(16).encode(), True
        return b"%b%0*d" % (self._mark, _NUMBER_DIGITS, len(self._blobs) - 1)

    def put_back(self, text: bytes) -> list[bytes]:
        """Returns the whole text in pieces."""
        first, *rest = text.split(self._mark) if self._blobs else [text]
        pieces = [first]
        for marked in rest:
            pieces += *self._blobs[int(marked[:_NUMBER_DIGITS])], marked[_NUMBER_DIGITS:]
        return pieces


def in_parts(pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Every part but the last is `size` bytes long."""
    rest = b""
    for piece in pieces:
        for start in range(0, len(piece), size):
            rest += piece[start : start + size]
            if len(rest) >= size:
                yield rest[:size]
                rest = rest[size:]
    if rest:
        yield rest
