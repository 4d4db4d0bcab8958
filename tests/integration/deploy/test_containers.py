"""docker-compose.yml in real containers, on whatever engine `docker` reaches. `make test-containers` runs it.

The tests share one deployment, and each leaves it running.
"""

import asyncio
import json
import re
import subprocess

import pytest

from tests.integration.access.credentials import refusal
from tests.integration.deploy.compose import Compose
from tests.integration.deploy.doctor import run_doctor
from tests.support.api import Api, new_session
from tests.support.manual import blocks, commands
from tests.support.processes import ROOT, free_port, need, until
from tokentee_cli.demo import SCRIPT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
async def compose(tmp_path_factory):
    if subprocess.run([need("docker"), "info"], capture_output=True).returncode:
        pytest.skip("no container engine is running")
    port = free_port()
    compose = Compose(tmp_path_factory.mktemp("containers"), f"TOKENTEE_PORT={port}\n")
    try:
        await compose("up", "--build", "--wait")
        async with new_session() as session:
            compose.api = Api(f"http://127.0.0.1:{port}", session)
            yield compose
    finally:
        await compose("down", "--volumes", "--rmi", "local", "--timeout", "1")


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


async def begin_answers(api, count):
    """Each task, with a stream that has had its first words."""
    tasks = [await api.submit(HELLO) for _ in range(count)]
    streams = [await api.open(task) for task in tasks]
    await asyncio.gather(*(stream.until("delta") for stream in streams))
    return tasks, streams


async def test_it_streams_the_demo_with_nothing_edited_and_doctor_finds_nothing(compose, tmp_path):
    _, (stream,) = await begin_answers(compose.api, 1)
    report = await run_doctor(tmp_path, compose.api.url, "--seconds", 1)

    assert ((await stream.rest())[-1]["status"], stream.text) == ("completed", SCRIPT)
    assert (report.problems, "Upstream default: 2 running" in report.text) == ({}, True)


async def test_without_keys_it_refuses_a_caller_that_a_proxy_has_brought_from_another_machine(compose):
    for headers, code in [
        ({"X-Forwarded-For": "192.0.2.7"}, "foreign_client"),
        ({"Host": "192.0.2.1"}, "foreign_host"),
    ]:
        assert await refusal(compose.api, "POST", "/v1/tasks", {"request": HELLO}, headers=headers) == (403, code)


async def test_the_manuals_command_makes_a_key(compose):
    manual = "".join(blocks("console", ROOT / "docs/deployment.md"))
    (line,) = [line for line in commands(manual) if line.endswith(" key")]
    assert re.fullmatch(r"\w+:\S{32,}\s*", await compose(*line.split()[2:]))


async def test_more_copies_take_work_and_no_token_is_logged(compose):
    await compose("up", "--wait", "--scale", "worker=3", "--scale", "gateway=3")

    async def three_gateways_answer():
        for _ in range(10):
            assert len((await compose.api.call("GET", "/v1/activity?token=not-for-logs"))[1]["workers"]) == 3
        log = await compose("logs", "--no-log-prefix", "nginx")
        assert "not-for-logs" not in log
        return len({json.loads(line)["gateway"] for line in log.splitlines() if "/v1/activity" in line}) == 3

    await until(three_gateways_answer)


async def test_a_killed_workers_answers_are_taken_over(compose):
    tasks, streams = await begin_answers(compose.api, 6)

    docker("kill", min(await compose.running("worker")))

    for stream in streams:
        assert ((await stream.rest(60))[-1]["status"], stream.text) == ("completed", SCRIPT)
    assert {(await compose.api.get(task))["attempt"] for task in tasks} == {1, 2}


async def test_a_redeploy_under_running_answers_restarts_none(compose):
    tasks, _ = await begin_answers(compose.api, 6)
    before = await compose.running("worker") | await compose.running("gateway")

    await compose("up", "--wait", "--force-recreate", "gateway", "worker")

    await until(compose.api.ready)
    assert not before & (await compose.running("worker") | await compose.running("gateway"))
    for task in tasks:
        assert (await compose.api.finished(task)).items() >= {
            "status": "completed",
            "attempt": 1,
            "text": SCRIPT,
        }.items()


async def test_tasks_outlive_down_and_up(compose):
    (task,), (stream,) = await begin_answers(compose.api, 1)

    await compose("down")
    stream.close()
    await compose("up", "--wait")

    assert (await compose.api.get(task)).items() >= {"status": "completed", "text": SCRIPT}.items()


async def test_a_changed_dotenv_reaches_the_gateways_without_the_providers_keys(compose):
    original, secrets = compose.dotenv.read_text(), "TOKENTEE_UPSTREAM_KEY=a-secret\nOTHER_KEY=a-secret\n"
    try:
        for limit, status in [(100, 413), (1000, 202)]:
            compose.dotenv.write_text(f"{original}{secrets}TOKENTEE_MAX_BODY_BYTES={limit}\n")
            await compose("up", "--wait")
            await until(compose.api.ready)
            for _ in range(4):
                assert (await compose.api.call("POST", "/v1/tasks", {"request": HELLO, "metadata": "m" * 99}))[
                    0
                ] == status

        assert "a-secret" in docker("inspect", *await compose.running("worker"))
        for gateway in await compose.running("gateway"):
            assert "a-secret" not in docker("inspect", gateway) + docker("exec", gateway, "sh", "-c", "cat /settings/*")
    finally:
        compose.dotenv.write_text(original)
