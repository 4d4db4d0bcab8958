"""The load's stand-in for a model: OpenAI's format, with numbered tokens and a note of when each was written."""

import asyncio
import itertools
import re
import time
from array import array

import httptools

TOKENS = [f"{number} " for number in range(100_000)]
TEXT = "".join(TOKENS)
"""Every answer is a beginning of this, so a lost, repeated or misplaced token never matches."""
RATE = 50
TICK = 0.001

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_EVENT = (
    b'data: {"id":"chatcmpl-0123456789abcdefghijklmn","object":"chat.completion.chunk","created":1700000000,'
    b'"model":"numbers","choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
)


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Answer:
    """One answer, whose tokens the benchmark releases. With `script`, `script(answer)` runs when it is asked for."""

    _numbers = itertools.count()
    _frames = tuple(_chunk(_EVENT % (b'{"content":"%b"}' % token.encode(), b"null")) for token in TOKENS)
    _ending = _chunk(_EVENT % (b"{}", b'"stop"') + b"data: [DONE]\n\n") + _chunk(b"")

    def __init__(self, script=None):
        self.name, self.script = f"answer-{next(self._numbers)}", script
        self.sent_at = array("d")
        loop = asyncio.get_running_loop()
        self.asked, self.closed = loop.create_future(), loop.create_future()
        """Each gives the time at which it happened."""

    def request(self, size=0):
        """A conversation of about `size` bytes."""
        turn = {"role": "user", "content": 'Please say "something" long.\n' * 30}
        return {"model": self.name, "messages": [turn] * (size // 1000) or [{"role": "user", "content": "Count."}]}

    def attach(self, transport):
        self.transport = transport
        self.asked.set_result(time.monotonic())
        if self.script:
            self.script(self)

    def send(self, count=1):
        first = len(self.sent_at)
        data = b"".join(self._frames[first : first + count])
        self.sent_at.extend([time.monotonic()] * count)
        self._write(data)

    def send_raw(self, data):
        self._write(_chunk(data))

    def finish(self):
        self._write(self._ending)

    def _write(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


def at_once(count):
    """A script that sends a whole answer as fast as the socket takes it."""

    def script(answer):
        answer.send(count)
        answer.finish()

    return script


async def play(answers, count, rate=RATE):
    """Sends `count` tokens of each, the answers' turns spread evenly. Returns how late each turn was."""
    turns = min(len(answers), round(1 / rate / TICK))
    groups = [answers[turn::turns] for turn in range(turns)]
    began, lags = time.monotonic(), []
    for number in range(count * turns):
        due = began + number / turns / rate
        # Timers are no finer than a tick. Even when late, the viewers get to read between two turns.
        await asyncio.sleep(max(TICK, due - time.monotonic()) if due > time.monotonic() else 0)
        lags.append(max(0, time.monotonic() - due))
        for answer in groups[number % turns]:
            answer.send()
    return lags


class _Call(asyncio.Protocol):
    def __init__(self, expected):
        self._expected, self._body, self._answer = expected, [], None
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self._transport = transport

    def on_body(self, data):
        self._body.append(data)

    def on_message_complete(self):
        name = re.search(rb"answer-\d+", b"".join(self._body))[0].decode()
        self._body.clear()
        self._answer = self._expected.pop(name, None)
        if self._answer:
            self._transport.write(_HEAD)
            self._answer.attach(self._transport)
        else:  # A second call for one answer, which must fail the run.
            self._transport.write(b"HTTP/1.1 409 Conflict\r\ncontent-length: 0\r\n\r\n")

    def connection_lost(self, _):
        if self._answer and not self._answer.closed.done():
            self._answer.closed.set_result(time.monotonic())


class Model:
    def __init__(self, port=0, tls=None):
        self._port, self._tls, self._expected = port, tls, {}

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: _Call(self._expected), "127.0.0.1", self._port, backlog=4096, ssl=self._tls
        )
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    def answer(self, script=None):
        answer = Answer(script)
        self._expected[answer.name] = answer
        return answer
