"""Parses one HTTP/1.1 response. It does no I/O."""

import zlib
from contextlib import suppress

import httptools

from tokentee_workers.failure import Failure, cut_short, malformed

LARGEST_HEAD = 1 << 16
INFLATE_AT_ONCE = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Response:
    def __init__(self) -> None:
        self.status = 0
        """It is 0 until the whole head has come."""
        self.headers: dict[str, str] = {}
        """Names are in lower case."""
        self.keep_alive = False
        self.ended = False
        """No more bytes can belong to it."""
        self.failure: Failure | None = None
        """Why it ended before its end. The body that came before is still there to take."""
        self.compressed = b""
        """What `take_body` has left for its next call."""
        self.head_bytes = 0
        self._chunks: list[bytes] = []
        self._inflater: zlib._Decompress | None = None
        self.on_body = self._chunks.append  # httptools calls this for every token, so it is no Python function.
        self._parser = httptools.HttpResponseParser(self)
        # These allow what small servers get wrong. They are dangerous only in a program that forwards HTTP as it is.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes | memoryview) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self.keep_alive = False
            self._end(cut_short() if self.status else malformed("a reply that is not HTTP"))
        if not self.status:
            self.head_bytes += len(data)
            if self.head_bytes > LARGEST_HEAD:
                self._end(malformed(f"more than {LARGEST_HEAD} bytes of headers"))

    def feed_end(self, *, orderly: bool) -> None:
        """The connection has ended, which is how a body without a length or chunks ends."""
        is_framed = "content-length" in self.headers or "chunked" in self.headers.get("transfer-encoding", "").lower()
        self.keep_alive = False
        self._end(None if orderly and self.status and not is_framed else cut_short())

    def take_body(self) -> bytes:
        """Returns the bytes of the body that have come since the last call."""
        body = b"".join(self._chunks)
        self._chunks.clear()
        if self._inflater is None:
            return body
        try:
            # The limit keeps a few kilobytes from becoming megabytes in one turn of the loop.
            body = self._inflater.decompress(self.compressed + body, INFLATE_AT_ONCE)
            self.compressed = self._inflater.unconsumed_tail
        except zlib.error:
            body = self.compressed = b""
            self.ended, self.failure = True, malformed("a body that is not compressed as its header says")
        return body

    def close(self) -> None:
        """The parser refers back to this object, and the cycle would wait for a full collection."""
        with suppress(AttributeError):
            del self._parser

    def _end(self, failure: Failure | None) -> None:
        if not self.ended:
            self.ended, self.failure = True, failure

    # httptools calls the rest.

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second response follows the first")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # The others are trailers.
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return  # An interim response is followed by the real one.
        self.status, self.keep_alive = status, self._parser.should_keep_alive()
        if self.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate"):
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)

    def on_message_complete(self) -> None:
        if self.status:
            self._end(None)
