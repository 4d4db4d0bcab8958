"""One client's connection. This is the one module that builds on uvicorn's internals, and fast_path.py checks it.

Writing to the transport skips a task switch per viewer and token, and aborting it is the only way to drop a client
that has stopped reading. Left alone, uvicorn also takes a request's head however large and slow it is, and starts
thousands of requests in one turn of the loop. It takes connections until it has no file left, and loses the body of a
request that offers an upgrade.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tokentee_core.concurrency import TurnLimiter
from tokentee_gateway.http.body import LARGEST_HEAD
from tokentee_gateway.http.claimed_tenant import claimed_tenant
from tokentee_gateway.http.sink import HIGH_WATER, SOCKET_SINK, Sink

REQUESTS_PER_TURN = 4


class _SocketSink(Sink):
    __slots__ = ("_protocol",)

    def __init__(self, protocol: Protocol, on_change: Callable[[], None]) -> None:
        super().__init__(on_change)
        self._protocol = protocol
        self.write = protocol.transport.write
        self.paused, self.gone = protocol.flow.write_paused, protocol.transport.is_closing()
        protocol.sink = self

    def unsent(self) -> int:
        return self._protocol.transport.get_write_buffer_size()

    def expect_end(self) -> None:
        pass  # What is left is below the high-water mark, and the transport sends it like any response.

    def close(self, *, abort: bool) -> None:
        protocol = self._protocol
        protocol.sink = None
        if abort:
            protocol.cycle.disconnected = True
            protocol.transport.abort()


class Protocol(HttpToolsProtocol):
    sink: Sink | None = None
    _arrivals: ClassVar = TurnLimiter(REQUESTS_PER_TURN)
    _idle: ClassVar[OrderedDict[Protocol, None]] = OrderedDict()
    """The connections that have no request under way, starting with the one that has had none for longest."""
    most_connections: ClassVar = 1 << 30
    _unparsed = b""
    _head_bytes = 0
    """The size so far of a head, or of a chunked body's trailers."""

    @property
    def _in_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(HIGH_WATER)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
        self._idle[self] = None
        if len(self.connections) > self.most_connections:
            self._idle.popitem(last=False)[0].transport.abort()

    def on_response_complete(self) -> None:
        if not (self._in_request or self.transport.is_closing()):
            self._idle[self] = None
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]  # Only uvicorn's own passes a view.
        if self._unparsed:
            self._unparsed += data
            self.flow.pause_reading()
        elif self._in_request:
            self._parse(data)
        else:
            self._unparsed = data
            self._arrivals.run(self._begin_request, partial(claimed_tenant, data))

    def _begin_request(self) -> None:
        data, self._unparsed = self._unparsed, b""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        # uvicorn stops the idle timer at any byte. Here only a whole head does, so trickling keeps nothing open.
        self._head_bytes += len(data)
        try:
            self._feed(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self.send_400_response("Invalid HTTP request received.")
        if self._in_request:
            self._unset_keepalive_if_required()
        if self._head_bytes > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are larger than {LARGEST_HEAD} bytes.")

    def _feed(self, data: bytes) -> None:
        """The parser stops at the head of a request that offers an upgrade, so it gets the head again without that."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
                if len(headers) == len(self.headers):  # It is a CONNECT.
                    raise
                version = self.parser.get_http_version().encode()
                line = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
                data = b"".join([line, *headers, b"\r\n", data[offer.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[SOCKET_SINK] = partial(_SocketSink, self)  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            self._idle.pop(self, None)
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.sink:
            self.sink.change(paused=True)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.sink:
            self.sink.change(paused=False)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.pop(self, None)
        self._unset_keepalive_if_required()  # After a reset, uvicorn leaves this timer holding the whole request.
        if self.scope:
            self.scope.pop(SOCKET_SINK, None)  # type: ignore[misc]  # It refers back to this object.
        if self.sink:
            self.sink.change(gone=True)
