"""From an upstream's settings to the URL and headers of its calls."""

import pytest

from tokentee_core.config.upstream import Upstream
from tokentee_core.errors import SettingsError
from tokentee_workers.failure import Failure
from tokentee_workers.upstream.endpoint import Endpoint

GEMINI = "/models/m:streamGenerateContent?alt=sse"


def target(kind, path, request=None, params=None):
    upstream = Upstream(kind=kind, url=f"https://example.com{path}")
    endpoint, params = Endpoint(upstream), params or {}
    added = endpoint.provider.request(
        upstream, {"model": "m"} if request is None else request, endpoint.written_endpoint(params)
    )
    return endpoint.url(params, added.path).removeprefix("https://example.com")


@pytest.mark.parametrize(
    ("kind", "written", "called"),
    [
        ("openai", ["", "/", "/v1", "/v1/", "/v1/chat/completions/"], "/v1/chat/completions"),
        ("openai", ["/chat/completions"], "/chat/completions"),
        ("openai", ["/api/paas/v4"], "/api/paas/v4/chat/completions"),
        ("openai", ["/d?api-version=1", "/d/chat/completions?api-version=1"], "/d/chat/completions?api-version=1"),
        ("responses", ["", "/v1/", "/v1/responses"], "/v1/responses"),
        ("anthropic", ["", "/", "/v1", "/v1/messages"], "/v1/messages"),
        ("anthropic", ["/anthropic"], "/anthropic/v1/messages"),
        (
            "gemini",
            ["", "/v1beta/", "/v1beta/models", "/v1beta/models/x:generateContent", "/v1beta" + GEMINI],
            "/v1beta" + GEMINI,
        ),
        ("gemini", ["/v1/projects/p/publishers/google"], "/v1/projects/p/publishers/google" + GEMINI),
        ("ollama", ["", "/", "/v1", "/api", "/api/chat", "/api/generate"], "/api/chat"),
        ("dify", ["", "/v1/", "/v1/chat-messages"], "/v1/chat-messages"),
        ("dify", ["/v1/workflows/run"], "/v1/workflows/run"),
        ("sse", ["/run/?a=b%20c"], "/run/?a=b%20c"),
    ],
)
def test_every_way_to_write_the_url(kind, written, called):
    assert {target(kind, path) for path in written} == {called}


def test_the_request_picks_the_rest_of_the_path():
    assert target("ollama", "", {"prompt": "p"}) == "/api/generate"
    assert target("gemini", "", {"model": "models/m"}) == "/v1beta" + GEMINI
    assert target("gemini", "/v1/models/{model}:generateContent", {}, {"model": "m"}) == "/v1" + GEMINI


@pytest.mark.parametrize("value", ["..", "a/b", "a?b", "a#b", "%2e%2e", "a\n", "", None, 5])
def test_nothing_leaves_its_segment(value):
    with pytest.raises(Failure, match=r"params\.name"):
        target("sse", "/agents/{name}/run", params={"name": value})
    with pytest.raises(Failure, match=r"request\.model"):
        target("gemini", "", {"model": value})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"url": ""}, "url in [upstreams.mine]: write a URL"),
        ({"url": "example.com/v1?key=SECRET"}, "starts with http:// or https://"),
        ({"url": "https://u:SECRET@example.com:port"}, "url in"),
        ({"url": "https://{tenant}.example.com"}, "in the path"),
        ({"url": "https://example.com/v1/messages"}, 'Set kind = "anthropic"'),
        ({"url": "https://u:SECRET@example.com", "key": "SECRET"}, "Set key_header"),
        ({"kind": "Anthropic"}, "did you mean anthropic?"),
        ({"kind": "base"}, "The kinds are ag-ui, ai-sdk, anthropic, dify, gemini, ollama, openai, responses, sse"),
        ({"options": {"app": "workflow"}}, 'it needs kind = "dify"'),
        ({"key": "SECRET\nmore"}, "one line"),
        ({"key": "SECRET", "key_file": "f"}, "Keep one"),
        ({"key_env": "NO_SUCH_VARIABLE"}, "NO_SUCH_VARIABLE is empty or not set"),
        ({"key_env": "sk-SECRET"}, "key_env in"),
        ({"key_file": "sk-SECRET"}, "key_file in"),
        ({"headers": {"a": "SECRET\r\nb: c"}}, "headers in"),
        ({"proxy": "socks5://u:SECRET@example.com"}, "proxy in"),
        ({"ca_file": __file__}, "ca_file in"),
    ],
)
def test_a_setting_that_cannot_work_is_named_without_its_secret(settings, said):
    with pytest.raises(SettingsError) as caught:
        Endpoint(Upstream(**{"name": "mine", "url": "https://example.com"} | settings))
    assert said in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_a_key_file_may_come_from_notepad(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfabcd\r\n")
    endpoint = Endpoint(Upstream(url="https://example.com", key_file=str(tmp_path / "key")))
    assert endpoint.headers["Authorization"] == "Bearer abcd"


def test_proxy_variables_apply_except_to_loopback(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.example.com:3128")
    monkeypatch.setenv("no_proxy", "inside.example.com")
    assert (
        Endpoint(Upstream(url="https://example.com")).proxy.human_repr().rstrip("/") == "http://proxy.example.com:3128"
    )
    assert Endpoint(Upstream(url="https://example.com", proxy="none")).proxy is None
    assert [Endpoint(Upstream(url=f"https://{host}")).proxy for host in ("inside.example.com", "[::1]")] == [None] * 2
