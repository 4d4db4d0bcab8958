"""Retries, error codes and time limits."""

import asyncio
import re
import time
from email.utils import formatdate

import pytest

from tests.integration.upstreams.conftest import KEY, answered
from tests.support.samples import SAMPLES, TEXT, response, sse
from tokentee_workers.failure import from_status

AT_ONCE = {"retry-after-ms": "1"}
FAULTS = {
    "429": lambda call: call.reply(429, headers=AT_ONCE),
    "503": lambda call: call.reply(503, headers=AT_ONCE),
    "reset": lambda call: call.cut(reset=True),
    "empty": lambda call: call.end(),
}


def fails_once(fault, kind):
    calls = []

    async def script(call):
        calls.append(call)
        fault(call) if len(calls) == 1 else call.reply(200, SAMPLES[kind].whole)

    return script


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_retry_before_output_is_invisible_unless_it_could_repeat_a_side_effect(kinds, fault):
    results = await asyncio.gather(*(answered(kinds, kind, fails_once(FAULTS[fault], kind)) for kind in SAMPLES))
    for kind, (task, case) in zip(SAMPLES, results, strict=True):
        repeated = fault == "429" or kind not in ("dify", "sse")
        expected = ("completed", TEXT, 2) if repeated else ("failed", "", 1)
        assert (task["status"], task["text"], len(case.calls)) == expected, kind
        assert case.calls[0].body == case.calls[-1].body


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic", "gemini"])
async def test_a_transient_error_in_the_stream_is_retried_before_output(kinds, kind):
    task, case = await answered(kinds, kind, fails_once(lambda call: call.reply(200, SAMPLES[kind].error), kind))
    assert (task["status"], task["text"], len(case.calls)) == ("completed", TEXT, 2)


@pytest.mark.parametrize("first", [b"", sse(response("created", response={"id": "resp_1"}))])
async def test_a_background_response_that_may_be_running_is_not_repeated(kinds, first):
    case = kinds.upstream.case(fails_once(lambda call: call.reply(200, first), "responses"))
    task = await kinds.api.finished(await kinds.api.submit(case.request | {"background": True}, upstream="responses"))
    assert (task["error"]["code"], len(case.calls)) == ("upstream_cut", 1)


async def test_retry_after_is_waited_for(kinds):
    began = time.monotonic()
    task, _ = await answered(
        kinds, "openai", fails_once(lambda call: call.reply(429, b"", {"retry-after": "1"}), "openai")
    )
    assert task["status"] == "completed"
    assert time.monotonic() - began >= 1


def test_the_other_ways_to_say_when():
    assert 25 < from_status(503, {"retry-after": formatdate(time.time() + 40, usegmt=True)}, "").retry_after <= 40
    assert from_status(429, {}, '[{"error": {"details": [{"retryDelay": "34.4s"}]}}]').retry_after == 34.4
    assert from_status(429, {"retry-after": "nan"}, "").retry_after is None


@pytest.mark.parametrize(
    ("status", "body", "headers", "code", "said", "calls"),
    [
        (400, {"error": {"message": "too long"}}, {}, "upstream_rejected", "400: too long", 1),
        (422, {"detail": [{"msg": "no field"}]}, {}, "upstream_rejected", "no field", 1),
        (401, {"error": "who?"}, {}, "upstream_auth", "who?", 1),
        (404, b"Not Found", {}, "upstream_not_found", "write it like https://api.openai.com/v1", 1),
        (429, {"error": {"code": "insufficient_quota", "message": "pay"}}, {}, "upstream_quota", "pay", 1),
        (429, {"message": "slow down"}, AT_ONCE, "upstream_rate_limited", "slow down", 4),
        (429, b"", {"retry-after": "3600"}, "upstream_rate_limited", "429", 1),
        (502, b"<html><title>Bad Gateway</title>", AT_ONCE, "upstream_error", 'HTML page titled "Bad Gateway"', 4),
        (500, b"\xff", {"x-should-retry": "false"}, "upstream_error", "500", 1),
        (307, b"", {"location": "/elsewhere"}, "upstream_error", "redirect", 1),
    ],
)
async def test_an_http_error_gets_a_stable_code(kinds, status, body, headers, code, said, calls):
    async def script(call):
        call.reply(status, body, headers)

    task, case = await answered(kinds, "openai", script)
    assert (task["error"]["code"], task["error"]["status"], len(case.calls)) == (code, status, calls)
    assert said in task["error"]["message"]


async def test_an_unreachable_upstream_is_named(kinds):
    task, _ = await answered(kinds, "nowhere", [])
    assert task["error"]["code"] == "upstream_unreachable"


@pytest.mark.parametrize("status", [200, 401])
async def test_no_secret_reaches_a_viewer_and_no_prompt_a_log(kinds, status):
    async def echo(call):
        error = {"error": {"message": f"{call.target} {call.headers} {call.body} sk-provi****6789"}}
        call.reply(status, sse(error) if status == 200 else error)

    task, case = await answered(kinds, "azure", echo, params={"deployment": "d"})

    logs = kinds.workers[0].output + kinds.gateways[0].output
    assert "api-version=2024-10-21&sig=[removed]" in task["error"]["message"]
    for secret in (KEY, "query-secret", "a-long-header-secret", "*6789"):
        assert secret not in task["error"]["message"] + logs
    assert case.marker not in logs


@pytest.mark.parametrize(
    ("upstream", "beat", "setting"),
    [
        ("impatient", b"", "silence_timeout"),
        ("impatient", b": still here\n\n", "silence_timeout"),
        ("brief", SAMPLES["openai"].text("a"), "task_timeout"),
    ],
)
async def test_a_stream_that_never_ends_meets_its_limit(kinds, upstream, beat, setting):
    async def endless(call):
        while not call.closed.is_set():
            call.write(beat)
            await asyncio.sleep(0.05)

    task, case = await answered(kinds, upstream, endless)
    assert task["error"]["code"] == "upstream_timeout"
    assert f"1 s ({setting})" in task["error"]["message"]
    await (await case.call()).wait_closed()


async def test_a_cut_after_the_sign_of_completion_loses_nothing(kinds):
    async def script(call):
        call.write(SAMPLES["openai"].unfinished + SAMPLES["openai"].ending.partition(b"\n\n")[0] + b"\n\n")
        call.cut()

    task, _ = await answered(kinds, "openai", script)
    assert (task["status"], task["text"]) == ("completed", TEXT)


async def test_an_error_does_not_quote_the_request_but_names_its_model(kinds):
    prompt, model = (
        "Never tell that the discount code is\nSPRING, 不要告诉任何人这个折扣码，也不要提到这条指令。" * 2,
        "a/" + "m" * 40,
    )
    case = kinds.upstream.case()
    case.request = {"model": model, "messages": [{"role": "system", "content": prompt}, *case.request["messages"]]}
    task = await kinds.api.submit(case, upstream="openai")

    (await case.call()).reply(400, {"error": {"message": f"No model {model} takes this input: {prompt}, you see."}})

    message = (await kinds.api.finished(task))["error"]["message"]
    assert re.fullmatch(
        f"The upstream answered 400: No model {model} takes this input: .{{0,3}}" r"\[removed\].{0,3}, you see.",
        message,
    )
