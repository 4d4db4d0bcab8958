"""What the real Compose makes of docker-compose.yml."""

import re

import pytest

from tests.integration.deploy.compose import services_of
from tests.support.processes import ROOT, TOKENTEE, Process
from tokentee_core.config.settings import Settings
from tokentee_core.config.upstream import Upstream

NOT_FOR_GATEWAYS = {
    *("host", "port", "no_auth", "data_dir"),  # Fixed by the command.
    *("url", "api_key"),  # For clients.
    *("upstreams", "webhooks", "worker_concurrency", "max_event_bytes", "max_worker_request_bytes"),
}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return services_of(tmp_path_factory.mktemp("compose"))


def test_only_nginx_is_published_and_only_on_loopback(services):
    published = [
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("nginx", "127.0.0.1", "8000")]


@pytest.mark.parametrize("role", ["worker", "gateway"])
def test_a_process_is_given_time_for_the_longest_answer(services, role):
    assert int(services[role]["stop_grace_period"].partition("h")[0]) * 3600 > Upstream().task_timeout


def test_no_container_asks_for_more_open_files_than_its_host_may_allow(services):
    assert [name for name, service in services.items() if "ulimits" in service] == []


def test_redis_keeps_its_data_in_a_volume(services):
    assert [(volume["type"], volume["target"]) for volume in services["redis"]["volumes"]] == [("volume", "/data")]


def test_every_setting_of_a_gateway_can_come_from_dotenv(services):
    passed = {variable.removeprefix("TOKENTEE_").lower() for variable in services["gateway"]["environment"]}
    assert passed == set(Settings.__struct_fields__) - NOT_FOR_GATEWAYS


def test_provider_keys_reach_only_workers(tmp_path):
    services = services_of(tmp_path, "TOKENTEE_UPSTREAM_KEY=secret-one\nOTHER_PROVIDER_KEY=secret-two\n")
    for secret in ("secret-one", "secret-two"):
        assert [name for name, service in services.items() if secret in str(service)] == ["worker"]


async def test_every_line_of_the_example_is_understood_by_compose_and_by_tokentee(tmp_path):
    example = re.sub(r"^#(?=TOKENTEE_)", "", (ROOT / ".env.example").read_text(), flags=re.MULTILINE)
    services = services_of(tmp_path, example)
    assert services["worker"]["environment"]["TOKENTEE_UPSTREAM_URL"] == "https://api.openai.com/v1"
    assert services["gateway"]["environment"]["TOKENTEE_ALLOWED_ORIGINS"] == "https://app.example.com"
    # The first thing that it misses, once it has taken every setting.
    gateway = Process([*TOKENTEE, "gateway"], tmp_path)
    await gateway.exited(60)
    assert "Set TOKENTEE_REDIS_URL" in gateway.output
