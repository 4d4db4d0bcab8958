"""The load's viewer. It reads any of the stream formats, and checks every token against what the model wrote."""

import asyncio
import socket
import struct
import time

import httptools
import msgspec

from benchmarks.model import TEXT

SSE = "text/event-stream"


class WrongAnswer(Exception):
    pass


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta


class _Event(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    msg_id: str = ""
    text: str = ""
    delta: str = ""  # The AI SDK's name for the text.
    choices: tuple[_Choice, ...] = ()
    status: str = "completed"
    error: object = None


_decode = msgspec.json.Decoder(_Event).decode


class _Copy:
    """How much of one answer a viewer has."""

    __slots__ = ("characters", "sent_at", "tokens")

    def __init__(self, answer):
        self.sent_at, self.characters, self.tokens = answer.sent_at, 0, 0


class Viewer(asyncio.Protocol):
    """Of one answer, or on a channel of several, whose msgIds are their names."""

    def __init__(self, *answers, key=None, on_tokens=None):
        self._key = key
        self._copies = {answer.name: _Copy(answer) for answer in answers}
        self._only = self._copies[answers[0].name] if len(answers) == 1 else None
        self.tokens = self.endings = 0
        self.on_tokens = on_tokens
        """Called with the time, and the times at which the model wrote the tokens that have just come."""
        self.status = self.last_id = self._fault = self._waiter = self._transport = None

    async def open(self, port, path, body=None, accept=SSE):
        """A GET, or with `body` a POST. Opening again resumes. Returns once the response has begun."""
        self.status, self._rest = None, b""
        self._parser = httptools.HttpResponseParser(self)
        content = msgspec.json.encode(body) if body else b""
        lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1", f"host: 127.0.0.1:{port}", f"accept: {accept}"]
        if body:
            lines += ["content-type: application/json", f"content-length: {len(content)}"]
        if self._key:
            lines.append(f"authorization: Bearer {self._key}")
        if self.last_id:
            lines.append(f"last-event-id: {self.last_id.decode()}")
        await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        self._transport.write("\r\n".join([*lines, "", ""]).encode() + content)
        await self._until(lambda: self.status)
        return self

    async def has(self, tokens):
        await self._until(lambda: self.tokens >= tokens)

    async def complete(self):
        """Waits for the end of each answer, checks that none is short, and hangs up."""
        await self._until(lambda: self.endings == len(self._copies))
        self.close()
        if self.tokens != (sent := sum(len(copy.sent_at) for copy in self._copies.values())):
            raise WrongAnswer(f"the stream ended after {self.tokens} of {sent} tokens")

    def check(self):
        if self._fault:
            raise WrongAnswer(self._fault)

    def close(self):
        transport, self._transport = self._transport, None
        if transport and not transport.is_closing():
            # A reset, since thousands of sockets in TIME_WAIT would use up the machine's ports.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()

    async def _until(self, condition):
        while not (self._fault or condition()):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        self.check()

    def _wake(self):
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        self._waiter = None

    def _fail(self, fault):
        self._fault = self._fault or fault
        self._wake()

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, _):
        if self._transport and self._transport.is_closing():
            self.on_message_complete()

    def data_received(self, data):
        self._now = time.monotonic()
        self._parser.feed_data(data)
        if self._waiter:
            self._wake()

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()
        if self.status != 200:
            self._fail(f"the status was {self.status}")

    def on_message_complete(self):
        if not self.endings or self.endings < len(self._copies):
            self._fail(f"the stream was cut after {self.tokens} tokens")

    def on_body(self, data):
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                self._take(_decode(line[6:]))
            elif line.startswith(b"id: "):
                self.last_id = line[4:]
            elif line.startswith(b"{"):
                self._take(_decode(line))
            elif line.startswith(b"data: [DONE]"):
                self.endings += 1

    def _take(self, event):
        if text := event.text or event.delta or (event.choices and event.choices[0].delta.content):
            copy = self._only or self._copies[event.msg_id]
            had = copy.tokens
            if event.type == "snapshot":
                copy.characters = copy.tokens = 0
            if not TEXT.startswith(text, copy.characters):
                self._fail(f"{text[:40]!r} came where token {copy.tokens} belongs")
            copy.characters += len(text)
            copy.tokens += text.count(" ")
            self.tokens += copy.tokens - had
            if self.on_tokens:
                self.on_tokens(self._now, copy.sent_at[had : copy.tokens])
        elif event.error or event.status != "completed":
            self._fail(f"the answer ended as {event.status}: {event.error}")
        elif event.type == "done":
            self.endings += 1
