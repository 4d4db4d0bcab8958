import asyncio
from contextlib import suppress

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support.processes import free_port, until
from tokentee_gateway.http.body import LARGEST_HEAD
from tokentee_gateway.http.protocol import Protocol

IDLE = 0.4
CHUNKED = b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"


async def measure(request):
    return Response(str(len(await request.body())))


@pytest.fixture
async def connect():
    """Starts a server whose idle timer is as short as the test says."""
    started = []

    async def begin(idle):
        app, port = Starlette(routes=[Route("/", measure, methods=["POST"])]), free_port()
        config = uvicorn.Config(app, port=port, http=Protocol, timeout_keep_alive=idle, log_config=None, ws="none")
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve())
        await until(lambda: server.started)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        started.append((server, serving, writer))
        return reader, writer

    yield begin
    for server, serving, writer in started:
        writer.close()
        server.should_exit = True
        await serving


async def is_dropped_while_sending(writer, piece, times, pause):
    with suppress(ConnectionError):
        for _ in range(times):
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(pause)
        return False
    return True


@pytest.mark.parametrize("opening", [b"GET /", b"GET / HTTP/1.1\r\nX: ", CHUNKED + b"0\r\nX: "])
async def test_an_endless_head_is_cut_off(connect, opening):
    _, writer = await connect(idle=600)
    writer.write(opening)
    assert await is_dropped_while_sending(writer, b"a" * LARGEST_HEAD, 100, 0.01)


@pytest.mark.parametrize("opening", [b"GET /", b"POST /refused HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"])
async def test_trickling_a_head_or_a_refused_body_does_not_keep_a_connection(connect, opening):
    _, writer = await connect(IDLE)
    writer.write(opening)
    assert await is_dropped_while_sending(writer, b"a", 200, IDLE / 8)


async def test_a_connection_that_says_nothing_is_closed(connect):
    reader, _ = await connect(IDLE)
    assert await asyncio.wait_for(reader.read(), 20) == b""


async def test_a_request_in_progress_may_be_large_and_slow(connect):
    reader, writer = await connect(IDLE)
    writer.write(CHUNKED)
    piece = b"%x\r\n%b\r\n" % (LARGEST_HEAD, b"a" * LARGEST_HEAD)
    assert not await is_dropped_while_sending(writer, piece, 10, IDLE / 4)
    writer.write(b"0\r\n\r\n")
    assert (await reader.read()).endswith(b"\r\n\r\n%d" % (10 * LARGEST_HEAD))
