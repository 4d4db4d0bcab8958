"""The services of docker-compose.yml, as local processes."""

import json
import signal
import sys

import pytest

from tests.integration.deploy.compose import LocalCompose
from tests.integration.deploy.doctor import run_doctor
from tests.support.api import Stream
from tests.support.nginx import Nginx, on_defaults
from tests.support.processes import free_port, until
from tests.support.upstream import Upstream
from tokentee_cli.demo import SCRIPT
from tokentee_core.config.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="each replica needs a loopback address of its own")

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
KEY = "k" * 32


@pytest.fixture(scope="module")
async def compose(tmp_path_factory):
    async with LocalCompose(tmp_path_factory.mktemp("compose")) as running:
        yield running


def requests_of(compose):
    return [json.loads(line) for line in compose.replicas["nginx"][0].output.splitlines() if line.startswith("{")]


async def test_it_streams_the_demo_with_nothing_edited(compose):
    response = await compose.api.request("POST", "/v1/tasks", {"Accept": "text/event-stream"}, json={"request": HELLO})
    stream = Stream(response)
    assert (await stream.rest())[-1]["status"] == "completed"
    assert stream.text == SCRIPT


async def test_doctor_finds_nothing_wrong_even_through_a_second_nginx(compose, tmp_path):
    outer = Nginx(tmp_path, on_defaults(f"location / {{ proxy_pass {compose.api.url}; client_max_body_size 32m; }}"))
    try:
        await outer.listening()
        report = await run_doctor(tmp_path, outer.url, "--seconds", 1)
    finally:
        outer.kill()
    assert report.problems == {}
    assert "Upstream default: 2 running" in report.text


@pytest.mark.parametrize(
    ("header", "value", "code"),
    [("Host", "rebound.example.com", "foreign_host"), ("Origin", "https://other.example.com", "foreign_origin")],
)
async def test_a_foreign_page_cannot_submit(compose, header, value, code):
    status, body = await compose.api.call("POST", "/v1/tasks", {"request": HELLO}, headers={header: value})
    assert (status, body["error"]["code"]) == (403, code)


async def test_the_size_of_a_body_is_limited_by_the_gateway_alone(compose):
    largest = json.dumps({"request": HELLO}).encode().ljust(Settings().max_body_bytes)
    accepted = await compose.api.request("POST", "/v1/tasks", data=largest)
    assert accepted.status == 202
    await compose.api.cancel(await accepted.json())
    refused = await compose.api.request("POST", "/v1/tasks", data=largest + b" ")
    assert (refused.status, (await refused.json())["error"]["code"]) == (413, "body_too_large")


async def test_nginx_finds_a_new_gateway_and_goes_round_one_that_is_unready_or_gone(compose):
    async def logged(field, start, since=0):
        assert (await compose.api.call("GET", "/v1/channels/any?token=not-for-logs"))[0] == 200
        return any(request[field].startswith(start) for request in requests_of(compose)[since:])

    # nginx has looked the gateways up before there is a third.
    await until(lambda: logged("gateway", f"{compose.replicas['gateway'][0].address}:"))
    added = compose.start("gateway", TOKENTEE_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    try:
        await until(lambda: logged("gateway", f"{added.address}:"))
        await until(lambda: logged("gatewayStatus", "503, 200"), 60)
        assert not await compose.check(added)
        added.kill()
        seen = len(requests_of(compose))
        await until(lambda: logged("gatewayStatus", "502, 200", seen))
    finally:
        compose.replicas["gateway"].remove(added)
    assert "not-for-logs" not in compose.replicas["nginx"][0].output


async def test_a_task_outlives_a_restart_of_redis(compose):
    task = await compose.api.cancel(await compose.api.submit(HELLO))
    (redis,) = compose.replicas["redis"]
    redis.signal(signal.SIGTERM)
    await redis.exited()
    assert not await compose.check(redis)
    redis.start()
    for replica in (redis, *compose.replicas["gateway"]):
        await compose.healthy(replica)
    assert await compose.api.get(task) == task


async def test_dotenv_swaps_in_a_model_and_keys(tmp_path):
    async with Upstream() as upstream:
        dotenv = f"TOKENTEE_UPSTREAM_URL={upstream.url}\nTOKENTEE_UPSTREAM_KEY=provider\nTOKENTEE_API_KEYS=app:{KEY}\n"
        async with LocalCompose(tmp_path, dotenv) as compose:
            case = upstream.says("real")
            assert (await compose.api.call("POST", "/v1/tasks", {"request": case.request}))[0] == 401
            task = await compose.api.using(KEY).submit(case)
            stream = await compose.api.open(task["eventsUrl"])
            await stream.rest()
    assert stream.text == "real"
    assert [call.headers["authorization"] for call in case.calls] == ["Bearer provider"]
