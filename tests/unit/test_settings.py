import os
import re
from pathlib import Path
from unittest import mock

import pytest

from tests.support.processes import ROOT, clean_env
from tokentee_cli.settings import read_settings
from tokentee_core.config.settings import Settings, Webhook
from tokentee_core.config.upstream import Upstream
from tokentee_core.errors import SettingsError
from tokentee_gateway.app import Gateway
from tokentee_workers.providers import option_types, providers
from tokentee_workers.upstream.endpoint import Endpoint


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(toml="", dotenv="", flags=None, **variables):
        for name, content in (("tokentee.toml", toml), (".env", dotenv)):
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        os.environ.update(variables)
        return read_settings(**flags or {})

    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, clean_env(), clear=True):
        yield load


def test_flags_beat_variables_beat_dotenv_beats_the_file(load):
    settings = load(
        "port = 1\nlease = 1\nheartbeat = 1\nmax_queue = 1\nmax_attempts = 1",
        "TOKENTEE_PORT=2\nTOKENTEE_LEASE=2\nTOKENTEE_HEARTBEAT=2\nTOKENTEE_MAX_ATTEMPTS=2",
        {"port": 4, "host": None},
        TOKENTEE_PORT="3",
        TOKENTEE_LEASE="3",
        TOKENTEE_MAX_ATTEMPTS="",
    )
    assert (settings.port, settings.lease, settings.heartbeat, settings.max_queue) == (4, 3, 2, 1)
    assert (settings.host, settings.max_attempts) == ("127.0.0.1", 2)


def test_variables_fill_in_the_default_upstream(load):
    settings = load(
        '[upstreams.default]\nurl = "http://a"\nkey_env = "OTHER"',
        TOKENTEE_UPSTREAM_KEY="123",
        TOKENTEE_UPSTREAM_RESTART="false",
        TOKENTEE_UPSTREAM_DEFAULTS='{"model": "m"}',
        TOKENTEE_ALLOWED_HOSTS="a, b,",
    )
    assert settings.upstreams == {
        "default": Upstream(url="http://a", key="123", restart=False, defaults={"model": "m"})
    }
    assert settings.allowed_hosts == ["a", "b"]


def test_files_from_windows_and_a_key_in_dotenv(load):
    toml = '\ufeff[upstreams.mine]\r\nurl = "http://a"\r\nkey_env = "TOKENTEE_MINE"\r\n'
    settings = load(toml, "\ufeffexport TOKENTEE_MINE = 'a$b#c' # mine\r\n")
    assert Endpoint(settings.upstreams["mine"]).headers["Authorization"] == "Bearer a$b#c"


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        ({"TOKENTEE_REDIS_ULR": "SECRET"}, "Did you mean TOKENTEE_REDIS_URL?"),
        ({"TOKENTEE_UPSTREAM_NAME": "x"}, "Unknown setting TOKENTEE_UPSTREAM_NAME"),
        ({"TOKENTEE_PORT": "SECRET"}, "TOKENTEE_PORT"),
        ({"TOKENTEE_UPSTREAM_SILENCE_TIMEOUT": "0"}, "TOKENTEE_UPSTREAM_SILENCE_TIMEOUT"),
        ({"TOKENTEE_UPSTREAM_HEADERS": "a: SECRET"}, "TOKENTEE_UPSTREAM_HEADERS, which must be a JSON object"),
        ({"toml": "heartbaet = 1"}, "Did you mean heartbeat?"),
        ({"toml": 'api_keys = "a:SECRET"'}, "api_keys in tokentee.toml"),
        ({"toml": "api_key = SECRET"}, "line 1"),
        ({"toml": '[upstreams]\nurl = "SECRET"'}, "[upstreams.NAME]"),
        ({"toml": '[upstreams.a]\nkye = "SECRET"'}, "kye in [upstreams.a]. Did you mean key?"),
        ({"toml": "[upstreams.a]\nport = 1"}, "move it above"),
        ({"toml": "[upstreams.a]\nretries = -1"}, "retries"),
        ({"toml": '[upstreams."a b"]'}, "Invalid name"),
        ({"toml": "port = 1".encode("utf-16")}, "UTF-8"),
        ({"dotenv": "A=1\n\nTOKENTEE_API_KEYS: a:SECRET"}, "line 3 of .env"),
        ({"dotenv": "A=1".encode("utf-16")}, "UTF-8"),
        ({"dotenv": "A=1".encode("utf-16-le")}, "UTF-8"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(load, sources, said):
    with pytest.raises(SettingsError) as caught:
        load(**sources)
    assert said in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_the_variables_that_kubernetes_sets_for_a_service_are_no_settings(load):
    variables = {
        "TOKENTEE_SERVICE_HOST": "10.0.0.1",
        "TOKENTEE_SERVICE_PORT": "80",
        "TOKENTEE_SERVICE_PORT_HTTP": "80",
        "TOKENTEE_PORT": "tcp://10.0.0.1:80",
        "TOKENTEE_PORT_80_TCP_ADDR": "10.0.0.1",
        "TOKENTEE_REDIS_PORT": "tcp://10.0.0.2:6379",
        "TOKENTEE_REDIS_PORT_6379_TCP": "tcp://10.0.0.2:6379",
        "TOKENTEE_UPSTREAM_SERVICE_HOST": "10.0.0.3",
    }
    assert load(**variables) == Settings()
    with pytest.raises(SettingsError, match="TOKENTEE_REDIS_PORT"):
        load(TOKENTEE_REDIS_PORT="6379")


def test_a_choice_may_be_in_capitals_and_a_wrong_one_gets_the_list(load):
    assert load('log_level = "INFO"').log_level == "info"
    assert load(TOKENTEE_LOG_LEVEL="Debug").log_level == "debug"
    with pytest.raises(SettingsError, match=r"debug.*info.*warning.*error"):
        load(TOKENTEE_LOG_LEVEL="loud")


def test_a_mounted_gateway_leaves_the_environment_of_its_host_alone(load):
    Path(".env").write_text("TOKENTEE_REDIS_URL=redis://somewhere\nDATABASE_URL=of-the-host")
    before = dict(os.environ)
    assert Gateway().hub.settings.redis_url == "redis://somewhere"
    assert os.environ == before


def test_the_manual_has_every_setting():
    rows = set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE))
    assert rows == {
        *Settings.__struct_fields__,
        *Upstream.__struct_fields__,
        *Webhook.__struct_fields__,
        *option_types(),
    } - {"name", "options"}


def test_the_manual_has_a_working_configuration_for_each_kind(load):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("upstreams.md", "agents.md"))
    toml = "".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL))
    settings = load(toml, **dict.fromkeys(re.findall(r'key_env = "(\w+)"', toml), "a-key"))
    assert {Endpoint(upstream).provider for upstream in settings.upstreams.values()} == set(providers().values())
