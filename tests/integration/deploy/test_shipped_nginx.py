"""deploy/nginx.conf, in a real nginx before one gateway."""

import json
import signal

import pytest

from tests.integration.deploy.doctor import run_doctor
from tests.support.api import Api
from tests.support.browser import chromium
from tests.support.nginx import nginx_before, shipped_nginx_before
from tests.support.processes import until
from tokentee_core.config.settings import Settings

_LISTEN = """(url) => {
  Object.assign(window, { source: new EventSource(url), text: "", errors: 0 });
  source.onmessage = ({ data }) => (text += JSON.parse(data).text ?? "");
  source.onerror = () => errors++;
}"""


@pytest.fixture(scope="module")
async def api(stack):
    return Api((await shipped_nginx_before(stack)).url, stack.session)


async def test_doctor_finds_nothing_wrong_with_the_way_even_through_a_second_nginx(stack, api, tmp_path):
    outer = await nginx_before(stack, "client_max_body_size 32m;", to=api.url)
    assert set((await run_doctor(tmp_path, outer.url, "--seconds", 1)).problems) <= {"Redis"}


@pytest.mark.parametrize(
    ("header", "value", "code"),
    [("Host", "rebound.example.com", "foreign_host"), ("Origin", "https://other.example.com", "foreign_origin")],
)
async def test_a_foreign_page_cannot_submit(api, header, value, code):
    status, body = await api.call("POST", "/v1/tasks", {"request": {}}, headers={header: value})
    assert (status, body["error"]["code"]) == (403, code)


async def test_the_size_of_a_body_is_limited_by_the_gateway_alone(api):
    largest = json.dumps({"request": {}}).encode().ljust(Settings().max_body_bytes)
    accepted = await api.request("POST", "/v1/tasks", data=largest)
    assert accepted.status == 202
    await api.cancel(await accepted.json())
    refused = await api.request("POST", "/v1/tasks", data=largest + b" ")
    assert (refused.status, (await refused.json())["error"]["code"]) == (413, "body_too_large")


async def test_a_plain_event_source_outlasts_a_gateway_that_drains_and_is_then_gone(start):
    stack = await start()
    url, gateway = (nginx := await shipped_nginx_before(stack)).url, stack.gateways[0]
    task = await stack.api.submit(case := stack.upstream.case())
    (call := await case.call()).text("before, ")
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(f"{url}/healthz")
        await page.evaluate(_LISTEN, task["eventsUrl"])
        await page.wait_for_function("() => text === 'before, '")

        gateway.signal(signal.SIGTERM)
        await gateway.exited()
        await until(lambda: '"gatewayStatus":"502"' in nginx.output)
        call.text("after")
        gateway.start()

        await page.wait_for_function("() => text === 'before, after'")
    assert (await Api(url, stack.session).call("GET", "/v1/tasks/unknown/events"))[0] == 404
