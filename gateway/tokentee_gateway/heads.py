"""Limits on what a client can send before it is known who is asking.

With httptools, uvicorn keeps a request's head however large it grows, and waits for it however long it takes.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 1 << 16


class BoundedProtocol(HttpToolsProtocol):
    _pending_bytes = 0
    """Of a head, or of a chunked body's trailers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes) -> None:
        # uvicorn stops the idle timer at any byte. Here only a whole head does, so trickling keeps nothing open.
        timer, self.timeout_keep_alive_task = self.timeout_keep_alive_task, None
        self._pending_bytes += len(data)
        super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:
            self.timeout_keep_alive_task = timer
        elif timer:
            timer.cancel()
        if self._pending_bytes > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are larger than {LARGEST_HEAD} bytes.")

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)
