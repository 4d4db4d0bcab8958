"""When an upstream is down, rate-limited or used up, the next takes the task."""

import pytest

from tests.support.processes import until
from tests.support.samples import dify, sse
from tests.support.stack import Stack

OUTAGES = {
    "down": lambda call: call.reply(503, {}),
    "limited": lambda call: call.reply(429, {}, {"retry-after": "50"}),
    "used-up": lambda call: call.reply(429, {"error": {"code": "insufficient_quota"}}),
    "cut": lambda call: call.cut(),
    "silent": lambda call: None,
}
TOML = "".join(
    f'[upstreams.{name}]\nurl = "ORIGIN/first"\nfallback = ["spare"]\ndefaults = {{top_p = 0.5}}\nsilence_timeout = 2\n'
    for name in (*OUTAGES, "strict", "flaky", "both", "stock")
) + (
    '[upstreams.nowhere]\nurl = "http://127.0.0.1:1"\nfallback = ["spare"]\n'
    '[upstreams.spare]\nurl = "ORIGIN/spare"\nkey = "spare-key"\noverrides = {model = "other"}\n'
    '[upstreams.app]\nkind = "dify"\nurl = "ORIGIN/first"\nfallback = ["spare-app"]\n'
    '[upstreams.spare-app]\nkind = "dify"\nurl = "ORIGIN/spare"\n'
)


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=TOML) as shared:
        yield shared


def case_with(stack, outage):
    async def script(call):
        if call.target.startswith("/first"):
            return outage(call)
        call.text("spared")
        return call.finish()

    return stack.upstream.case(script)


def places(case):
    return [call.target.split("/")[1] for call in case.calls]


@pytest.mark.parametrize("name", [*OUTAGES, "nowhere"])
async def test_the_fallback_answers_with_its_own_settings(stack, name):
    case = case_with(stack, OUTAGES.get(name))
    events = await stack.api.events(task := await stack.api.submit(case, upstream=name))
    task, call = await stack.api.get(task), case.calls[-1]
    assert (task["text"], task["upstream"], task["answeredBy"], task["attempt"]) == ("spared", name, "spare", 1)
    assert [(event["reason"], event.get("until")) for event in events if "reason" in event] == [("fallback", None)]
    assert (call.json["model"], call.json.get("top_p"), call.headers["authorization"]) == (
        "other",
        None,
        "Bearer spare-key",
    )
    assert places(case) == ["first"] * (name != "nowhere") + ["spare"]


async def test_an_invalid_request_goes_to_no_fallback(stack):
    case = case_with(stack, lambda call: call.reply(400, {}))
    task = await stack.api.finished(await stack.api.submit(case, upstream="strict"))
    assert (task["error"]["code"], task["answeredBy"], places(case)) == ("upstream_rejected", "strict", ["first"])


async def test_an_upstream_that_keeps_failing_is_skipped(stack):
    cases = [case_with(stack, OUTAGES["down"]) for _ in range(5)]
    for case in cases:
        assert (await stack.api.finished(await stack.api.submit(case, upstream="flaky")))["answeredBy"] == "spare"
    assert list(map(places, cases)) == [["first", "spare"]] * 3 + [["spare"]] * 2


async def test_retries_begin_once_every_upstream_has_failed(stack):
    case = stack.upstream.case()
    task = await stack.api.submit(case, upstream="both")
    (await case.call(0)).reply(503, {})
    (await case.call(1)).reply(402, {})
    (await case.call(2)).finish()
    assert ((await stack.api.finished(task))["answeredBy"], places(case)) == ("both", ["first", "spare", "first"])


async def test_a_stock_client_gets_the_fallbacks_reply_but_never_its_embeddings(stack):
    chat, embedding = case_with(stack, OUTAGES["used-up"]), case_with(stack, OUTAGES["used-up"])
    status, reply = await stack.api.call("POST", "/v1/proxy/stock/chat/completions", chat.request)
    assert (status, reply["choices"][0]["message"]["content"]) == (200, "spared")
    status, _ = await stack.api.call("POST", "/v1/proxy/stock/embeddings", embedding.request)
    assert (status, places(embedding)) == (429, ["first"])


async def test_a_call_that_may_have_had_side_effects_goes_to_no_fallback(stack):
    for upstream, more in (("app", {}), ("strict", {"tools": [{"type": "mcp"}]})):
        case = case_with(stack, OUTAGES["down"])
        task = await stack.api.finished(await stack.api.submit(case.request | more, upstream=upstream))
        assert (task["error"]["code"], places(case)) == ("upstream_error", ["first"])


async def test_another_worker_makes_a_fallbacks_stop_call_to_that_fallback(stack):
    case = stack.upstream.case()
    stream = await stack.api.open(await stack.api.submit(case.request | {"user": "ann"}, upstream="app"))
    OUTAGES["limited"](await case.call())
    (await case.call(1)).write(sse(dify("message", answer="Hi")))
    await stream.until("delta")
    stack.workers[0].kill()
    await stack.add_worker()
    assert (await until(lambda: stack.upstream.others))[0].target == "/spare/v1/chat-messages/dify-1/stop"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"upstream_fallback": "missing"}, "no other upstream named missing"),
        ({"upstream_fallback": "app"}, "app is not of kind openai"),
        ({"upstream_kind": "anthropic", "upstream_continuation": "prefix"}, "the kind anthropic has prefill"),
    ],
)
async def test_a_setting_that_cannot_work_stops_the_worker(stack, settings, cause):
    worker = stack.run("worker", **settings)
    assert await worker.exited(60) and cause in worker.output
