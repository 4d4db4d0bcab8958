"""The workers' HTTP client, on real sockets."""

import asyncio
import gzip
import re
import zlib
from contextlib import AsyncExitStack, suppress

import pytest
from multidict import CIMultiDict

from tests.support.certificates import Certificate
from tests.support.processes import until
from tokentee_core.config.upstream import Upstream
from tokentee_workers.failure import Failure
from tokentee_workers.upstream import read_scheduler
from tokentee_workers.upstream.client import HttpClient, Request
from tokentee_workers.upstream.connector import Connector
from tokentee_workers.upstream.endpoint import Endpoint

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def reply(body, headers=b""):
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def read_request(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    return head, await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split(b"\r")[0] or 0))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


@pytest.fixture
async def serve(certificate):
    """`await serve(handle, scheme)` gives a URL. `handle(reader, writer)` has each connection."""
    async with AsyncExitStack() as servers:

        async def start(handle, scheme="http"):
            async def then_close(reader, writer):
                with suppress(OSError, asyncio.IncompleteReadError):
                    await handle(reader, writer)
                writer.close()

            tls = certificate.server_context if scheme == "https" else None
            server = await asyncio.start_server(then_close, "127.0.0.1", 0, ssl=tls, backlog=1000)
            servers.callback(server.close)
            return f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"

        yield start


class Caller:
    def __init__(self, url, certificate, **settings):
        endpoint = Endpoint(Upstream(url=url, ca_file=str(certificate.path), **settings))
        connector = Connector(endpoint.origin, endpoint.proxy, endpoint.tls, 20)
        self.scheduler = read_scheduler.ReadScheduler()
        self.url, self.client = url, HttpClient(connector, self.scheduler)

    async def post(self, body=b"{}", pieces=None, after_output=None):
        """Returns the status and the body."""
        pieces = [] if pieces is None else pieces
        async with self.client.post(Request(self.url + "/p", CIMultiDict(), body, is_repeatable=True)) as self.reader:
            status = self.reader.response.status
            await self.reader.run(lambda data, _: pieces.append(data), after_output)
        return status, b"".join(pieces)


def answering(*replies):
    async def handle(reader, writer):
        for each in replies:
            await read_request(reader)
            writer.write(each)
            await writer.drain()

    return handle


async def test_a_large_request_and_a_large_reply_pass_whole(serve, certificate, scheme):
    async def echo(reader, writer):
        writer.write(reply((await read_request(reader))[1]))
        await writer.drain()

    body = bytes(range(256)) * 40_000
    assert await Caller(await serve(echo, scheme), certificate).post(body) == (200, body)


@pytest.mark.parametrize(("name", "compress"), [(b"gzip", gzip.compress), (b"deflate", zlib.compress)])
async def test_a_compressed_body_is_inflated_a_part_at_a_time(serve, certificate, name, compress):
    body, pieces = b"token " * 1_000_000, []
    url = await serve(answering(reply(compress(body), b"Content-Encoding: %b\r\n" % name)))
    assert await Caller(url, certificate).post(pieces=pieces) == (200, body)
    assert max(map(len, pieces)) < len(body) / 10


async def test_what_came_before_a_cut_is_kept(serve, certificate, scheme):
    pieces = []
    with pytest.raises(Failure) as failure:
        await Caller(await serve(answering(CHUNKED + chunk(b"kept")), scheme), certificate).post(pieces=pieces)
    assert (failure.value.code, pieces) == ("upstream_cut", [b"kept"])


async def test_a_body_may_end_with_its_connection(serve, certificate, scheme):
    url = await serve(answering(b"HTTP/1.0 200 OK\r\n\r\nall of it"), scheme)
    assert await Caller(url, certificate).post() == (200, b"all of it")


async def test_a_refusal_arrives_while_the_request_is_still_being_sent(serve, certificate, scheme):
    refused = asyncio.Event()

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 X\r\nContent-Length: 3\r\n\r\nbig")
        await refused.wait()

    assert await Caller(await serve(refuse, scheme), certificate).post(bytes(30_000_000)) == (413, b"big")
    refused.set()


async def test_a_connection_is_used_again(serve, certificate, scheme):
    caller = Caller(
        await serve(answering(reply(b"1"), CHUNKED + chunk(b"2") + chunk(b""), reply(b"3")), scheme), certificate
    )
    assert [(await caller.post())[1] for _ in range(3)] == [b"1", b"2", b"3"]


async def test_stale_connections_cost_no_try(serve, certificate, scheme):
    all_open, requests = asyncio.Barrier(8), []

    async def answer_once(reader, writer):
        requests.append(await read_request(reader))
        if len(requests) <= 8:
            await all_open.wait()
        writer.write(reply(b"ok"))
        requests.append(await read_request(reader))  # Only now does it show that the connection is dead.

    caller = Caller(await serve(answer_once, scheme), certificate)
    await asyncio.gather(*(caller.post() for _ in range(8)))
    assert (await caller.post(), len(requests)) == ((200, b"ok"), 10)


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
async def test_https_goes_through_a_proxys_tunnel(serve, certificate, proxy_scheme):
    heads = []

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n"))
        far_reader, far_writer = await asyncio.open_connection(*heads[0][0].split()[1].split(":"))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    url, proxy = await serve(answering(reply(b"x" * 100_000)), "https"), await serve(tunnel, proxy_scheme)
    caller = Caller(url, certificate, proxy=proxy.replace("//", "//ann:p%40ss@"))
    assert await caller.post() == (200, b"x" * 100_000)
    assert heads[0][0] == f"CONNECT {url.removeprefix('https://')} HTTP/1.1"
    assert "Proxy-Authorization: Basic YW5uOnBAc3M=" in heads[0]


@pytest.mark.parametrize(("status", "transient"), [(407, False), (502, True)])
async def test_a_proxy_that_refuses_is_named(serve, certificate, status, transient):
    proxy = await serve(answering(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status))
    with pytest.raises(Failure, match=f"proxy answered {status}") as failure:
        await Caller("https://127.0.0.1:1", certificate, proxy=proxy).post()
    assert (failure.value.code, failure.value.transient) == ("upstream_unreachable", transient)


async def test_a_certificate_for_another_name_is_refused(serve, certificate):
    url = await serve(answering(reply(b"")), "https")
    with pytest.raises(Failure, match="certificate was refused") as failure:
        await Caller(url.replace("127.0.0.1", "localhost"), certificate).post()
    assert not failure.value.transient


@pytest.mark.parametrize("is_cut", [False, True])
async def test_under_load_the_last_events_wait_for_the_endings_turn_and_tokens_do_not(serve, certificate, is_cut):
    wire = CHUNKED + chunk(b"token\nthe end\nusage\n") + (b"not a chunk\r\n" if is_cut else chunk(b""))
    caller, pieces = Caller(await serve(answering(wire)), certificate), []
    endings = caller.scheduler.endings
    endings.by_tick = True
    post = asyncio.create_task(caller.post(pieces=pieces, after_output=re.compile(b"end")))

    await until(lambda: endings.waiting)
    assert pieces == [b"token\n"]
    endings.release(0, tokens_wait=False)
    (outcome,) = await asyncio.gather(post, return_exceptions=True)
    assert (pieces, isinstance(outcome, Failure)) == ([b"token\n", b"the end\nusage\n"], is_cut)


async def test_under_load_tokens_are_read_together_and_a_last_one_is_not_left_waiting(serve, certificate, scheme):
    count, tokens, writers, over = 300, 40, [], asyncio.Event()

    async def hold_open(reader, writer):
        await read_request(reader)
        writer.write(CHUNKED)
        writers.append(writer)
        await over.wait()
        writer.write(chunk(b""))

    caller, reads = Caller(await serve(hold_open, scheme), certificate), [[] for _ in range(count)]
    posts = asyncio.gather(*(caller.post(pieces=pieces) for pieces in reads))
    await until(lambda: len(writers) == count)
    for number in range(tokens):
        for writer in writers:
            writer.write(chunk(b"%d," % number))
        await asyncio.sleep(0)
    whole = b"".join(b"%d," % number for number in range(tokens))

    await until(lambda: all(b"".join(pieces) == whole for pieces in reads))
    over.set()
    assert await posts == [(200, whole)] * count
    assert sum(map(len, reads)) < count * tokens
