"""The transports that make a stock client's calls durable."""

import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
import httpx2
import openai
import pytest

import tokentee
from tests.integration.compat.conftest import HERE, KEY
from tests.integration.compat.streams import IN_NODE, SDKS, in_node, read
from tests.support.model import NO_TRACING
from tests.support.processes import Process, until
from tests.support.samples import SAMPLES, named

pytestmark = pytest.mark.usefixtures("packages")
every_library = pytest.mark.parametrize("library", [httpx, httpx2])


class Balancer:
    """Sends each connection to one of `ports`. `allowance()` gives the bytes that it passes back before it cuts."""

    def __init__(self, ports, allowance, cut=lambda writer: writer.transport.abort()):
        self.ports, self.cuts, self._allowance, self._cut, self._writers = ports, 0, allowance, cut, []

    async def _pump(self, source, sink, left=1 << 60):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data[:left])
                if (left := left - len(data)) < 0:
                    self.cuts += 1
                    return self._cut(sink)
        return sink.close()

    async def _relay(self, reader, writer):
        self._writers.append(writer)
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", random.choice(self.ports))
        except OSError:
            return writer.close()
        self._writers.append(far_writer)
        return await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer, self._allowance()))

    @asynccontextmanager
    async def serving(self):
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0, backlog=1024)
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            for writer in self._writers:
                writer.close()


def text_in(result):
    assert result["error"] is None, result["error"]
    return "".join(_texts(result["events"]))


def _texts(value):
    """Whatever the SDK calls the field, the pieces in these tests start with a mark."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and value.startswith("§"):
        yield value


def read_blocking(kind, url, marker):
    if kind == "ollama":
        return read(kind, url, marker, transport=tokentee.http_transport(httpx))
    return read(kind, url, marker, http_client=tokentee.http_client(httpx if kind == "gemini" else None))


async def read_on_asyncio(http, url, case):
    client = openai.AsyncOpenAI(base_url=url, api_key=KEY, http_client=http)
    stream = await client.chat.completions.create(**case.request, stream=True)
    return {"events": [chunk.to_dict(warnings=False) async for chunk in stream], "error": None}


async def test_200_streams_end_exactly_while_gateways_are_killed_and_connections_cut(proxy):
    rng, killed, pieces = random.Random(14), asyncio.Event(), [f"§{number} 世界\n" for number in range(40)]

    def case_of(kind):
        async def script(call):
            for number, piece in enumerate(pieces):
                call.write(named(SAMPLES[kind].text(piece)))
                await (killed.wait() if number == 30 else asyncio.sleep(0.05))
            call.write(named(SAMPLES[kind].ending))
            call.end()

        cases.append(proxy.upstream.case(script))
        return cases[-1]

    def job(kind):
        return kind, f"{url}/v1/proxy/{kind}", case_of(kind).marker

    doomed, cases = await asyncio.gather(proxy.add_gateway(), proxy.add_gateway()), []
    balancer = Balancer([gateway.port for gateway in doomed], lambda: rng.randrange(4000))
    async with balancer.serving() as url, tokentee.async_http_client() as new, tokentee.async_http_client(httpx) as old:
        threads = ThreadPoolExecutor(20)
        reading = asyncio.gather(
            in_node(*(job(kind) for kind in IN_NODE * 20), durable=True),
            *(asyncio.wrap_future(threads.submit(read_blocking, *job(kind))) for kind in [*SDKS] * 4),
            *(read_on_asyncio(http, url + "/v1", case_of("openai")) for http in [new, old] * 60),
        )
        threads.shutdown(wait=False)  # Waiting would block the loop that serves the threads.
        for gateway, begun in zip(doomed, (100, 200), strict=True):
            await until(lambda begun=begun: sum(bool(case.calls) for case in cases) >= begun, 40)
            balancer.ports[balancer.ports.index(gateway.port)] = proxy.gateways[0].port
            gateway.kill()
        killed.set()
        node, *python = await reading
    assert [text_in(result) for result in node + python] == ["".join(pieces)] * 200
    assert [len(case.calls) for case in cases] == [1] * 200
    assert balancer.cuts > 200


async def test_a_connection_that_only_looks_open_is_replaced(proxy):
    pieces = [f"§{number}" for number in range(30)]
    for ask in (lambda job: asyncio.to_thread(lambda: [read_blocking(*job)]), lambda job: in_node(job, durable=True)):
        case = proxy.upstream.says(*pieces)
        balancer = Balancer([proxy.brisk.port], partial(next, iter([1500]), 1 << 20), cut=lambda writer: None)
        async with balancer.serving() as url:
            (result,) = await ask(("openai", url + "/v1", case.marker))
        assert (text_in(result), balancer.cuts, len(case.calls)) == ("".join(pieces), 1, 1)


async def test_an_sdks_own_retry_is_no_second_task(proxy):
    case, sent = proxy.upstream.case(), []

    async def count(request):
        sent.append(request)

    async with tokentee.async_http_client() as http:
        http.event_hooks["request"].append(count)
        client = openai.AsyncOpenAI(base_url=proxy.brisk.api.url + "/v1", api_key=KEY, http_client=http, timeout=1)
        asking = asyncio.create_task(client.with_options(max_retries=9).chat.completions.create(**case.request))
        await until(lambda: len(sent) > 1)
        case.calls[0].reply(200, {"choices": [{"index": 0, "message": {"content": "once"}, "finish_reason": "stop"}]})
        assert ((await asking).choices[0].message.content, len(case.calls)) == ("once", 1)


def half_answered(proxy):
    async def script(call):
        call.text("half")

    return proxy.upstream.case(script)


@every_library
async def test_closing_a_stream_cancels(proxy, library):
    case, options = half_answered(proxy), {"base_url": proxy.api.url + "/v1", "api_key": KEY}

    def blocking():
        client = openai.OpenAI(**options, http_client=tokentee.http_client(library))
        with client, client.chat.completions.create(**case.request, stream=True) as stream:
            next(stream)

    await asyncio.to_thread(blocking)
    client = openai.AsyncOpenAI(**options, http_client=tokentee.async_http_client(library))
    async with client, await client.chat.completions.create(**case.request, stream=True) as stream:
        await anext(stream)
    for number in range(2):
        await case.calls[number].wait_closed(5)


async def test_cancelling_a_coroutine_that_waits_for_the_status_cancels(proxy):
    case, http = proxy.upstream.case(), tokentee.async_http_client()
    async with openai.AsyncOpenAI(base_url=proxy.api.url + "/v1", api_key=KEY, http_client=http) as client:
        asking = asyncio.create_task(client.chat.completions.create(**case.request))
        call = await case.call()
        asking.cancel()
        await call.wait_closed(5)


@pytest.mark.parametrize("how", ["abort", "break"])
async def test_stopping_in_javascript_cancels(proxy, how):
    case = half_answered(proxy)
    await in_node(("openai", proxy.api.url + "/v1", case.marker + how), durable=True)
    await case.calls[0].wait_closed(5)


@pytest.mark.parametrize("framework", ["langchain", "pydantic", "agents"])
async def test_under_a_framework_a_stream_resumes_and_a_cancel_stops_it(proxy, framework):
    pieces, balancer = [f"§{number}" for number in range(60)], Balancer([proxy.gateways[0].port], lambda: 2500)
    finishing, stopped = proxy.upstream.says(*pieces), half_answered(proxy)
    # A call in a channel would outlive a mere hang-up.
    claims = {"channel": framework, "scopes": ["read", "submit", "cancel"]}
    _, minted = await proxy.api.call("POST", "/v1/tokens", claims)
    program = [sys.executable, HERE / "framework_streams.py", framework, finishing.marker, stopped.marker]

    async with balancer.serving() as url:
        env = {"OPENAI_BASE_URL": url + "/v1", "OPENAI_API_KEY": minted["token"], **NO_TRACING}
        app = proxy.own(Process(program, proxy.folder, env))
        await until(lambda: stopped.calls or not app.alive, 90)
        assert f"answered: {''.join(pieces)}\n" in app.output
        await stopped.calls[0].wait_closed()
        app.kill()

    assert (len(finishing.calls), balancer.cuts > 0) == (1, True)


async def test_errors_reach_the_sdk_as_without_a_transport(proxy):
    async def script(call):
        call.reply(400, {"error": {"message": "No."}})

    case = proxy.upstream.case(script)
    jobs = [("openai", f"{proxy.api.url}/v1/proxy/{name}", case.marker) for name in ("openai", "nowhere")]
    plain = [await asyncio.to_thread(read, *job) for job in jobs]
    assert [await asyncio.to_thread(read_blocking, *job) for job in jobs] == plain
    assert await in_node(*jobs, durable=True) == await in_node(*jobs)
    assert ["No." in plain[0]["error"], "nowhere" in plain[1]["error"], len(case.calls)] == [True, True, 4]
