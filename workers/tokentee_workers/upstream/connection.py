"""A non-blocking socket with any layers of TLS on it. Whoever holds it decides when it is read."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

READ_SIZE = WRITE_SIZE = 1 << 16
LARGEST_TLS_RECORD = 1 << 14
_BUFFER = memoryview(bytearray(READ_SIZE + 3 * LARGEST_TLS_RECORD))
"""All connections read into this, since allocating for each read is slow. A layer of TLS may add a record to a read."""


class Ending(Enum):
    CLOSED = auto()
    """The peer closed the connection in good order."""
    BROKEN = auto()


class _TlsLayer:
    __slots__ = ("incoming", "outgoing", "tls")

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)


class Connection:
    """A proxy that speaks HTTPS adds a second layer of TLS."""

    __slots__ = ("_layers", "_loop", "_socket", "ending", "fd")

    def __init__(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.fd = connected.fileno()
        self.ending: Ending | None = None
        """Set once nothing more can arrive."""
        self._socket = connected
        self._layers: list[_TlsLayer] = []
        self._loop = asyncio.get_running_loop()

    def receive(self) -> memoryview:
        """Returns what has arrived, if anything, valid until any connection receives. It never waits or raises."""
        try:
            size = self._socket.recv_into(_BUFFER, READ_SIZE)
        except BlockingIOError:
            return _BUFFER[:0]
        except OSError:
            self.ending = Ending.BROKEN
            return _BUFFER[:0]
        if not size:
            self.ending = Ending.CLOSED
        for layer in self._layers:
            size = self._decrypt(layer, size)
        return _BUFFER[:size]

    def has_waiting(self, size: int) -> bool:
        """Whether at least so many bytes have arrived."""
        try:
            return len(self._socket.recv(size, socket.MSG_PEEK)) == size
        except OSError:
            return False

    def _decrypt(self, layer: _TlsLayer, received: int) -> int:
        """Replaces the buffer's content, and returns its new size."""
        incoming, size = layer.incoming, 0
        read: Callable[..., Any] = layer.tls.read  # Its stubs do not say that it returns a size if given a buffer.
        incoming.write(_BUFFER[:received])
        try:
            # Each read takes one whole record. Stopping when no input is left saves an exception on every call.
            while incoming.pending:
                if not (record := read(LARGEST_TLS_RECORD, _BUFFER[size:])):
                    self.ending = Ending.CLOSED
                    break
                size += record
        except ssl.SSLWantReadError:
            pass  # The rest of a record is still on its way.
        except ssl.SSLError:
            self.ending = Ending.BROKEN
        return size

    async def readable(self) -> None:
        await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), WRITE_SIZE):
            if start:
                await asyncio.sleep(0)  # Encrypting megabytes in one turn of the loop would hold up tokens.
            piece = data[start : start + WRITE_SIZE]
            for layer in reversed(self._layers):
                layer.tls.write(piece)
                piece = layer.outgoing.read()
            while piece:
                try:
                    piece = piece[self._socket.send(piece) :]
                except BlockingIOError:
                    await self._ready(self._loop.add_writer, self._loop.remove_writer)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        layer = _TlsLayer(context, host)
        while True:
            with suppress(ssl.SSLWantReadError):
                layer.tls.do_handshake()
                break
            await self.send(layer.outgoing.read())
            if self.ending:
                raise ConnectionResetError
            await self.readable()
            layer.incoming.write(self.receive())
        await self.send(layer.outgoing.read())
        self._layers.append(layer)

    async def _ready(self, add: Callable[[int, Callable[[], None]], None], remove: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        add(self.fd, ready.set)
        try:
            await ready.wait()
        finally:
            if self._socket.fileno() >= 0:  # Once it is closed, its number may belong to another socket.
                remove(self.fd)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_writer(self.fd)
            self._socket.close()
