"""What the real Compose makes of docker-compose.yml."""

import re
import sys

import pytest

from tests.integration.deploy.compose import Compose
from tests.support.processes import ROOT, TOKENTEE, Process
from tokentee_core.config.upstream import Upstream


@pytest.fixture(scope="module")
async def services(tmp_path_factory):
    return await Compose(tmp_path_factory.mktemp("compose")).services()


def test_only_nginx_is_published_and_only_on_loopback(services):
    published = [
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("nginx", "127.0.0.1", "8000")]


def test_gateways_are_not_opened_to_other_machines(services):
    gateway = services["gateway"]
    assert ("--no-auth" in gateway["command"], gateway["environment"]["TOKENTEE_IN_CONTAINER"]) == (False, "true")


@pytest.mark.parametrize("role", ["worker", "gateway"])
def test_a_process_is_given_time_for_the_longest_answer(services, role):
    assert int(services[role]["stop_grace_period"].partition("h")[0]) * 3600 > Upstream().task_timeout


def test_no_container_asks_for_more_open_files_than_its_host_may_allow(services):
    assert [name for name, service in services.items() if "ulimits" in service] == []


def test_redis_keeps_its_data_in_a_volume(services):
    assert [(volume["type"], volume["target"]) for volume in services["redis"]["volumes"]] == [("volume", "/data")]


async def test_a_gateway_gets_its_settings_as_they_were_written_and_no_other_variable(start, tmp_path):
    key, secrets = "k$'\\\"#" * 8, ["TOKENTEE_UPSTREAM_KEY", "TOKENTEE_AZURE_KEY", "OTHER_KEY", "TOKENTEE_API_KEY"]
    services = await Compose(tmp_path, "".join(f"{name}=a-secret\n" for name in secrets)).services()
    assert [name for name, service in services.items() if "a-secret" in str(service)] == ["settings", "worker"]
    stack, settings = await start(gateways=0, workers=0, key=key), services["settings"]
    command = [sys.executable, *settings["entrypoint"][1:-1], stack.folder / ".env"]

    await Process(command, tmp_path, settings["environment"] | {"TOKENTEE_API_KEYS": f"acme:{key}"}).exited()

    assert "a-secret" not in (stack.folder / ".env").read_text()
    assert (await (await stack.add_gateway()).api.call("GET", "/v1/activity"))[1]["tenant"] == "acme"


async def test_every_line_of_the_example_is_understood_by_compose_and_by_tokentee(tmp_path):
    example = re.sub(r"^#(?=TOKENTEE_)", "", (ROOT / ".env.example").read_text(), flags=re.MULTILINE)
    services = await Compose(tmp_path, example).services()
    assert services["worker"]["environment"]["TOKENTEE_UPSTREAM_URL"] == "https://api.openai.com/v1"
    assert services["settings"]["environment"]["TOKENTEE_ALLOWED_ORIGINS"] == "https://app.example.com"
    # The first thing that it misses, once it has taken every setting.
    gateway = Process([*TOKENTEE, "gateway"], tmp_path)
    await gateway.exited(60)
    assert "Set TOKENTEE_REDIS_URL" in gateway.output
