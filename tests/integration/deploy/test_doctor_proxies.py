"""`tokentee doctor` through a real nginx, misconfigured in one way at a time."""

import asyncio
import re
import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.integration.deploy.doctor import run_doctor
from tests.support.nginx import nginx_before
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.stack import Stack
from tokentee_cli.doctor import streams
from tokentee_cli.doctor.access import access
from tokentee_cli.doctor.target import Target

KEY, PAGE = "k" * 32, "https://app.example.com"
GZIP = "gzip on; gzip_types *;"

# By name: nginx's directives, and a pattern for each finding that they should cause, and no other.
CASES = {
    "defaults": ("", {}),
    "compresses": (GZIP, {"compression": "warn .*gzip off"}),
    "compresses and buffers": (
        GZIP + "proxy_ignore_headers X-Accel-Buffering;",
        {"compression": "warn .*gzip off", "buffering": "FAIL .*proxy_buffering off"},
    ),
    "buffers behind another nginx": ("", {"buffering": "FAIL .*proxy_buffering off"}),
    "cuts idle streams": ("proxy_read_timeout 4s;", {"silence": "FAIL .*every 15 s.*proxy_read_timeout"}),
    "answers with a page": ("default_type text/html; return 200 '<!doctype html>';", {"gateway": "FAIL .*HTML.*/v1/"}),
    "redirects": ("return 302 /login;", {"gateway": "FAIL .*redirects to .*/login"}),
    "has no gateway": ("return 502;", {"gateway": "FAIL .*502.*Start a gateway"}),
    "changes the path": ("rewrite ^/v1(.*) $1 break;", {"gateway": "FAIL .*404.*path unchanged"}),
    "drops the key": ("proxy_set_header Authorization '';", {"gateway": "FAIL .*401.*passes the Authorization"}),
    "drops Last-Event-ID": ("proxy_set_header Last-Event-ID '';", {"Last-Event-ID": "FAIL .*lastEventId="}),
    "drops the query": ("set $args '';", {"query string": r"FAIL .*\$request_uri"}),
    "drops the CORS header": ("proxy_hide_header Access-Control-Allow-Origin;", {"CORS": "FAIL .*ALLOWED_ORIGINS"}),
    "doubles the CORS header": ("add_header Access-Control-Allow-Origin *;", {"CORS": "FAIL .*2 times"}),
    "refuses preflights": ("if ($request_method = OPTIONS) { return 405; }", {"CORS": "FAIL .*405.*OPTIONS"}),
    "allows too few headers": (
        "proxy_hide_header Access-Control-Allow-Headers; "
        "add_header Access-Control-Allow-Headers 'Authorization, Content-Type';",
        {"CORS": "FAIL .*lacks last-event-id"},
    ),
    "limits bodies": ("", {"large bodies": "warn .*client_max_body_size"}),
}


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    redis = RedisServer(folder, "--appendonly", "yes")
    try:
        await redis.listening()
        async with Stack(folder, key=KEY, api_keys=f"app:{KEY}", allowed_origins=PAGE, redis_url=redis.url) as shared:
            yield shared
    finally:
        redis.kill()


@pytest.fixture(scope="module")
async def reports(stack):
    """A doctor mostly waits, so several run at once."""
    few = asyncio.Semaphore(6)

    async def examine(name, directives):
        directives += "" if name == "limits bodies" else "client_max_body_size 32m;"
        inner = await nginx_before(stack, directives) if name == "buffers behind another nginx" else None
        nginx = await nginx_before(stack, directives, inner and inner.url)
        seconds = [] if name == "cuts idle streams" else ["--seconds", 1]
        async with few:
            return name, await run_doctor(stack.folder, nginx.url, "--origin", PAGE, *seconds, key=KEY)

    return dict(await asyncio.gather(*(examine(name, directives) for name, (directives, _) in CASES.items())))


@pytest.mark.parametrize("name", CASES)
def test_doctor_names_the_fault_and_its_fix(reports, name):
    report, expected = reports[name], CASES[name][1]
    assert report.problems.keys() == expected.keys(), report.text
    for topic, pattern in expected.items():
        assert re.match(pattern, report.problems[topic], re.DOTALL), report.text
    assert report.status == any(pattern.startswith("FAIL") for pattern in expected.values())
    assert KEY not in report.text


async def test_doctor_calls_no_model_and_leaves_no_task(stack, reports):
    assert stack.upstream.others == []
    assert (await stack.api.call("GET", "/v1/tasks"))[1]["tasks"] == []


async def test_doctor_warns_of_a_public_address_that_needs_no_key(stack, start):
    class ThisMachine(aiohttp.ThreadedResolver):
        async def resolve(self, host, port=0, family=socket.AF_INET):
            return await super().resolve("127.0.0.1", port, family)

    keyed, keyless = await nginx_before(stack), await nginx_before(await start(workers=0))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=ThisMachine())) as session:
        urls = [f"http://api.example:{keyless.port}", f"http://api.example:{keyed.port}", keyless.url]
        assert [(await access(Target(session, url, KEY))).verdict for url in urls] == ["warn", "ok", "ok"]


async def test_a_slow_network_is_not_taken_for_a_buffer(stack):
    async with Proxy(stack.gateways[0].port) as slow:
        slow.delay = lambda: 1.5
        async with aiohttp.ClientSession() as session:
            finding = await streams.buffering(Target(session, slow.url.replace("redis:", "http:"), KEY))
    assert finding.verdict == "ok"


async def test_a_limit_on_duration_is_told_from_an_idle_limit(stack):
    gateway = await stack.add_gateway(heartbeat=0.1)

    async def relay_for_a_while(request):
        response, passed = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), b""
        await response.prepare(request)
        async with await gateway.api.request("GET", request.path_qs) as source:
            while passed.count(b": ping") < 5:
                passed += (data := await source.content.readany())
                await response.write(data)
        return response

    app = web.Application()
    app.router.add_get("/v1/probe", relay_for_a_while)
    async with TestServer(app) as function:
        finding = await streams.silence(Target(stack.session, str(function.make_url("")), KEY), 0.1, 60)
    assert (finding.verdict, "in spite of heartbeats" in finding.text) == ("warn", True)
