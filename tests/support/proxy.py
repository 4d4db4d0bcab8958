"""A TCP proxy to put in front of Redis."""

import asyncio
from contextlib import suppress

from tests.support.processes import free_port, until


class Proxy:
    def __init__(self, target_port):
        self.target_port, self.port = target_port, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.delay = lambda: 0
        """Gives each new connection its delay."""
        self.bytes_per_second = float("inf")
        self.rewrite = lambda data: data
        self.refusing = False
        self.connections_made = 0
        self._links, self._swallow = set(), None
        self._blackholed, self._in_blackhole = set(), False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.refuse()
        await until(lambda: not self._links)

    def cut(self):
        for link in list(self._links):
            for writer in link:
                writer.transport.abort()

    def refuse(self):
        self.refusing = True
        self.cut()

    def blackhole(self):
        """Connections stay open and carry nothing, even after `heal`."""
        self._in_blackhole = True
        self._blackholed |= self._links

    def heal(self):
        self.refusing = self._in_blackhole = False

    def swallow_reply(self, request, reply=b""):
        """Once, cuts the connection in place of a reply that holds `reply`, to a request that holds `request`."""
        self._swallow = (request, reply, swallowed := asyncio.Event())
        return swallowed

    async def _serve(self, reader, writer):
        self.connections_made += 1
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
        except OSError:
            return writer.transport.abort()
        link, delay, asked = (writer, far_writer), self.delay(), False
        self._links.add(link)
        if self.refusing:  # This is checked after the connect, since `refuse` may have been called during it.
            self.cut()
        if self._in_blackhole:
            self._blackholed.add(link)

        async def pump(source, sink):
            nonlocal asked
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    if self._swallow and sink is far_writer:
                        asked = self._swallow[0] in data
                    elif self._swallow and asked and self._swallow[1] in data:
                        self._swallow[2].set()
                        self._swallow = None
                        break
                    await asyncio.sleep(delay + len(data) / self.bytes_per_second)
                    if link not in self._blackholed and not sink.is_closing():
                        sink.write(self.rewrite(data))
                        await sink.drain()
            writer.close()
            far_writer.close()

        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        self._links.discard(link)
        return None
