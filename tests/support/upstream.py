"""An upstream that a test scripts. It records every request and the moment that its socket closes."""

import asyncio
import json
import re
import socket
import struct
import time
from contextlib import suppress
from functools import cached_property

from tests.support.processes import until


def openai_chunk(delta=None, finish=None):
    chunk = {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


class Call:
    """One request. The first write sends a 200 head, unless `head` came before."""

    def __init__(self, target, headers, body, writer):
        self.target, self.headers, self.body = target, headers, body
        self.closed, self.closed_at = asyncio.Event(), None
        self.sent_text = ""
        self._writer, self._began = writer, False

    @property
    def json(self):
        return json.loads(self.body)

    def head(self, status=200, headers=None):
        self._began = True
        fields = {"content-type": "text/event-stream", "transfer-encoding": "chunked", "connection": "close"} | (
            headers or {}
        )
        self._raw("".join([f"HTTP/1.1 {status} X\r\n", *(f"{k}: {v}\r\n" for k, v in fields.items()), "\r\n"]).encode())

    def write(self, data):
        if not self._began:
            self.head()
        if data:
            self._raw(b"%x\r\n%b\r\n" % (len(data), data))

    async def drain(self):
        with suppress(ConnectionError):
            await self._writer.drain()

    def end(self):
        """A clean end of the body."""
        self.write(b"")
        self._raw(b"0\r\n\r\n")

    def reply(self, status, body=b"", headers=None):
        self.head(status, {"content-type": "application/json"} | (headers or {}))
        self.write(body if isinstance(body, bytes) else json.dumps(body).encode())
        self.end()

    def cut(self, reset=False):
        if reset:
            self._writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
        self._writer.close()

    def text(self, *pieces):
        """In OpenAI's format, like `finish`."""
        self.sent_text += "".join(pieces)
        if self._streams:
            self.write(b"".join(openai_chunk({"content": piece}) for piece in pieces))

    def finish(self, reason="stop"):
        if self._streams:
            self.write(openai_chunk(finish=reason) + b"data: [DONE]\n\n")
            self.end()
        else:
            message = {"role": "assistant", "content": self.sent_text}
            self.reply(200, {"choices": [{"index": 0, "message": message, "finish_reason": reason}]})

    @cached_property
    def _streams(self):
        return "/chat/completions" not in self.target or b'"stream":true' in self.body.replace(b": ", b":")

    async def wait_closed(self, seconds=10):
        await asyncio.wait_for(self.closed.wait(), seconds)

    def _raw(self, data):
        if not self._writer.is_closing():
            self._writer.write(data)


class Case:
    """The calls whose body holds `marker`. `script(call)` answers each; without one the test does."""

    def __init__(self, number, script):
        self.marker, self.script, self.calls = f"case-{number}.", script, []
        self.request = {"model": "m", "messages": [{"role": "user", "content": self.marker}]}

    async def call(self, index=0):
        await until(lambda: len(self.calls) > index)
        return self.calls[index]


class Upstream:
    def __init__(self):
        self._cases, self._writers = [], set()
        self.others = []
        """Calls of no case, such as stop calls and webhooks. `on_other(call)` answers them."""
        self.on_other = lambda call: call.reply(200, {})

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=4096)
        self.origin = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = self.origin + "/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in list(self._writers):
            writer.transport.abort()

    def case(self, script=None):
        self._cases.append(Case(len(self._cases), script))
        return self._cases[-1]

    def says(self, *pieces, gap=0):
        """A case that streams these pieces, `gap` seconds apart, and finishes."""

        async def script(call):
            for piece in pieces:
                if call.closed.is_set():
                    return
                call.text(piece)
                await asyncio.sleep(gap)
            call.finish()

        return self.case(script)

    @property
    def open_calls(self):
        return [call for case in self._cases for call in case.calls if not call.closed.is_set()]

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        call = script = None
        try:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            call = Call(
                first.split()[1], headers, await reader.readexactly(int(headers.get("content-length", 0))), writer
            )
            if marker := re.search(rb"case-(\d+)\.", call.body):
                case = self._cases[int(marker[1])]
                case.calls.append(call)
                script = case.script and asyncio.create_task(case.script(call))
            else:
                self.others.append(call)
                self.on_other(call)
            await reader.read()
        except ConnectionError, asyncio.IncompleteReadError:
            pass
        finally:
            self._writers.discard(writer)
            writer.close()
            if call:
                call.closed_at = time.monotonic()
                call.closed.set()
            if script:
                await script
