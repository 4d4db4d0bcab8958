from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from tests.integration.access.credentials import KEY, refusal
from tests.support.api import Api, text_of
from tests.support.browser import chromium
from tests.support.nginx import nginx_with
from tests.support.processes import free_port, until
from tokentee_core.concurrency import Background
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_gateway.app import Gateway

APP = "https://app.example"
IN_CONTAINER = {"host": "0.0.0.0", "in_container": True}


async def asked(headers=None, method="GET", path="/openapi.json", client="127.0.0.1", **settings):
    """Runs in this process, so that a call can seem to come from anywhere."""
    gateway = Gateway(Settings(redis_url="redis://127.0.0.1:1", **settings))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(gateway, client=(client, 1))) as http:
        response = await http.request(method, "http://127.0.0.1:8000" + path, headers=headers)
    return "ok" if response.is_success else response.json()["error"]["code"]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:3000", "app.localhost:1", "127.0.0.2:80", "[::1]:8000"])
async def test_without_keys_loopback_is_welcome(host):
    assert await asked({"Host": host, "Origin": f"http://{host.lower()}"}) == "ok"
    assert await asked({"Origin": f"http://{host.lower()}"}) == "ok"


@pytest.mark.parametrize("no_auth", [False, True])
@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "localhost@evil.example", "[::1", ""]
)
async def test_without_keys_a_foreign_host_or_origin_is_refused(host, no_auth):
    assert await asked({"Host": host, "Origin": f"http://{host}"}, no_auth=no_auth) == "foreign_host"
    assert await asked({"Origin": f"http://{host}"}, no_auth=no_auth) == "foreign_origin"


async def test_without_keys_more_can_be_listed():
    listed = {"allowed_hosts": ["Gateway.example"], "allowed_origins": [APP]}
    assert await asked({"Host": "gateway.example:8000", "Origin": APP}, **listed) == "ok"
    assert await asked({"Host": "gateway.example", "Origin": "https://gateway.example"}, **listed) == "ok"
    for origin in ("null", "http://app.example", APP + ":8443", APP + ".evil.example"):
        assert await asked({"Origin": origin}, **listed) == "foreign_origin"


async def test_with_keys_every_origin_can_be_allowed():
    preflight = {"Origin": APP, "Access-Control-Request-Method": "POST"}
    assert await asked(preflight, "OPTIONS", allowed_origins=["*"], api_keys=[f"a:{KEY}"], no_auth=True) == "ok"


async def test_another_machine_is_served_only_with_keys_or_no_auth():
    assert await asked(client="192.0.2.7") == "foreign_client"
    assert await asked(client="::ffff:127.0.0.1") == "ok"
    assert await asked({"Host": "192.0.2.1:8000"}) == "foreign_host"
    assert await asked({"Host": "192.0.2.1:8000"}, client="192.0.2.7", host="0.0.0.0", no_auth=True) == "ok"
    assert await asked({"Host": "any.example"}, client="192.0.2.7", host="0.0.0.0", api_keys=[f"a:{KEY}"]) == "ok"
    assert await asked({"Host": "pod-1.example"}, path="/healthz", client="192.0.2.7") == "ok"


@pytest.mark.parametrize(
    ("name", "far", "near"),
    [
        ("X-Forwarded-For", "127.0.0.1, 192.0.2.7", "::1, 127.0.0.1:5000"),
        ("X-Real-IP", "2001:db8::7", "::ffff:127.0.0.1"),
        ("Forwarded", 'for=127.0.0.1, For="[2001:db8::7]:80";proto=https', 'by=192.0.2.1;for="[::1]:80"'),
    ],
)
async def test_without_keys_a_local_proxy_does_not_make_its_caller_local(name, far, near):
    assert await asked({name: near}) == "ok"
    assert await asked({name: far}) == await asked([(name, far), (name, near)]) == "foreign_client"
    assert await asked({name: far}, no_auth=True) == await asked({name: far}, api_keys=[f"a:{KEY}"]) == "ok"
    assert await asked({name: far, "Host": "gateway.example"}, allowed_hosts=["gateway.example"]) == "foreign_client"
    assert await asked({name: far}, client="172.18.0.5", **IN_CONTAINER) == "foreign_client"


async def test_in_a_container_only_the_peers_address_goes_unchecked():
    assert await asked(client="172.18.0.5", **IN_CONTAINER) == "ok"
    assert await asked({"Host": "192.0.2.1:8000"}, client="172.18.0.5", **IN_CONTAINER) == "foreign_host"


@pytest.mark.parametrize("site", ["same-origin", "same-site"])
@pytest.mark.parametrize("page", [{"Origin": APP}, {"Referer": APP + "/chat?id=1"}])
async def test_without_keys_a_pages_call_shows_that_a_proxy_has_replaced_its_host(site, page):
    headers, listed = {"Sec-Fetch-Site": site} | page, {"allowed_origins": [APP]}
    assert await asked(headers, **listed) == "foreign_host"
    assert await asked(headers, **listed, no_auth=True) == "ok"
    assert await asked(headers, **listed, allowed_hosts=["app.example"]) == "ok"
    assert await asked(headers | {"Host": "api.app.example"}, **listed, allowed_hosts=["api.app.example"]) == "ok"


@pytest.mark.parametrize(
    ("site", "origin"),
    [("cross-site", APP), ("same-origin", "http://localhost:5173"), ("same-origin", "moz-extension://0a1b-2c3d")],
)
async def test_without_keys_a_page_in_this_machines_browser_is_served(site, origin):
    assert await asked({"Sec-Fetch-Site": site, "Origin": origin}, allowed_origins=[origin]) == "ok"


async def test_without_keys_a_page_behind_a_default_nginx_is_served_by_a_local_name_only(start):
    stack = await start(workers=0)
    page = "location = / { default_type text/html; return 200 '<p>'; }"
    port = (await nginx_with(stack, f"{page} location /v1/ {{ proxy_pass {stack.api.url}; }}")).port
    # Browsers send Sec-Fetch-Site only to HTTPS and loopback, so the public name has to count as secure.
    flags = ["--host-resolver-rules=MAP app.example 127.0.0.1"]
    flags += [f"--unsafely-treat-insecure-origin-as-secure=http://app.example:{port}"]

    async with chromium(*flags) as browser:
        tab = await browser.new_page()
        for name, status in [("localhost", 200), ("app.example", 403)]:
            await tab.goto(f"http://{name}:{port}/")
            assert await tab.evaluate("fetch('/v1/channels/c').then((reply) => reply.status)") == status


async def test_without_api_keys_the_metrics_key_opens_metrics_from_any_machine():
    far = {"path": "/metrics", "client": "192.0.2.7"}
    assert await asked({"Host": "gateway:8000"}, **far) == "foreign_client"
    assert await asked({"Host": "gateway:8000"}, **far, metrics_key=KEY) == "unauthorized"
    assert await asked({"Host": "gateway:8000", "Authorization": f"Bearer {KEY}"}, **far, metrics_key=KEY) == "ok"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"host": "0.0.0.0"}, "--no-auth"),
        ({"host": ""}, "--no-auth"),
        ({"allowed_origins": ["*"]}, "allowed_origins"),
        ({"allowed_origins": ["*"], "no_auth": True}, "allowed_origins"),
        ({"allowed_origins": ["app.example"]}, "allowed_origins"),
        ({"allowed_origins": [APP + "/chat"]}, "allowed_origins"),
        ({"allowed_hosts": [APP]}, "allowed_hosts"),
    ],
)
async def test_unsafe_or_mistyped_settings_stop_start_up(settings, named):
    with pytest.raises(SettingsError, match=named):
        await asked(**settings)


async def test_a_foreign_page_cannot_spend_the_provider_key(start):
    stack = await start(workers=0)
    form = {"Origin": "https://evil.example", "Content-Type": "text/plain"}
    body = {"request": {}, "channel": "c"}
    assert await refusal(stack.api, "POST", "/v1/tasks", body, headers=form) == (403, "foreign_origin")
    assert await stack.api.using("ignored").call("GET", "/v1/channels/c") == (200, {"tasks": [], "next": None})
    assert await refusal(stack.api, "POST", "/v1/tokens", {"channel": "c", "scopes": ["read"]}) == (403, "no_api_keys")


async def test_a_preflight_needs_no_credential_and_allows_what_sdks_send(keyed):
    wanted = "authorization,content-type,last-event-id,x-channel,x-msg-id,x-stainless-os,x-upstream"
    ask = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
    anyone = keyed.api.using(None)
    allowed = await anyone.request("OPTIONS", "/v1/tasks", ask | {"Origin": APP})
    foreign = await anyone.request("OPTIONS", "/v1/tasks", ask | {"Origin": "https://evil.example"})

    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (200, APP)
    assert allowed.headers["Access-Control-Allow-Headers"] == wanted
    assert (foreign.status, foreign.headers.get("Access-Control-Allow-Origin")) == (403, None)


async def test_a_listed_page_can_read_streams_and_errors_and_no_other_page_can(keyed):
    path = (await keyed.api.submit(keyed.upstream.says("hi")))["eventsUrl"]
    for target, status in ((path, 200), ("/v1/channels/c", 401), ("/nothing", 404)):
        for origin, allowed in ((APP, APP), ("https://evil.example", None)):
            async with await keyed.api.using(None).request("GET", target, {"Origin": origin}) as response:
                assert (response.status, response.headers.get("Access-Control-Allow-Origin")) == (status, allowed)
                exposed = set(response.headers.get("Access-Control-Expose-Headers", "").split(", "))
                assert ({"X-Task-Id", "Retry-After"} <= exposed) == bool(allowed)
                assert "X-Msg-Id" not in exposed


async def test_mounted_under_a_prefix_the_events_url_still_works(keyed):
    gateway = Gateway(Settings(redis_url=keyed.redis.url, api_keys=[f"acme:{KEY}"]))

    @asynccontextmanager
    async def lifespan(_):
        async with gateway:
            yield

    app, port = FastAPI(lifespan=lifespan), free_port()
    app.mount("/my ai", gateway)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    serving = Background().start(server.serve())
    try:
        origin = f"http://127.0.0.1:{port}"
        mounted = Api(origin + "/my%20ai", keyed.session, KEY)
        await until(mounted.ready)
        task = await mounted.submit(keyed.upstream.says("a", "b"))
        assert task["eventsUrl"].startswith("/my%20ai/v1/tasks/")
        assert text_of(await Api(origin, keyed.session).events(task["eventsUrl"])) == "ab"
        assert (await mounted.call("GET", "/openapi.json"))[1]["servers"] == [{"url": "/my%20ai"}]
    finally:
        server.should_exit = True
        await serving


@pytest.mark.parametrize(("header", "prefix"), [("/ai/", "/ai"), ("//evil.example", ""), ("/\\evil.example", "")])
async def test_a_proxys_prefix_starts_the_events_url_but_cannot_change_its_host(keyed, header, prefix):
    body = {"request": keyed.upstream.says().request}
    _, task = await keyed.api.call("POST", "/v1/tasks", body, headers={"X-Forwarded-Prefix": header})
    assert task["eventsUrl"].startswith(prefix + "/v1/tasks/")
