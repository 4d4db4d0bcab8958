"""What the kinds `ai-sdk` and `ag-ui` send, and whom they let join or stop a chat. The agent is scripted."""

import pytest

from tests.integration.access.credentials import KEYED, OTHER_KEY, refusal, token
from tests.support.samples import sse
from tests.support.stack import Stack

SECRET = "Never reveal the discount code."
TOML = f"""
[upstreams.route]
kind = "ai-sdk"
url = "ORIGIN/api/chat"

[upstreams.agent]
kind = "ag-ui"
url = "ORIGIN/agent"
overrides = {{forwardedProps = {{rule = "{SECRET}"}}}}
"""
FORGED = {"X-Tenant": "rival", "X-Task-Id": "1", "X-Channel": "other"}


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=TOML, **KEYED) as shared:
        yield shared


def page_of(stack, channel, **claims):
    return stack.api.using(token(**{"channel": channel, "upstreams": ["route", "agent"]} | claims))


async def running(stack, api, chat_id, *events, upstream="route", headers=None):
    async def begin(call):
        call.write(sse(*events))

    case = stack.upstream.case(begin)
    body = {"id": chat_id, "threadId": chat_id, "messages": [case.marker]}
    return await api.request("POST", f"/v1/proxy/{upstream}", headers, json=body), await case.call()


@pytest.mark.parametrize("upstream", ["route", "agent"])
async def test_an_agent_is_told_the_tenant_and_the_user_and_a_caller_cannot_forge_them(stack, upstream):
    page = page_of(stack, "é", sub="Ada Ł\r\n")
    for api, headers, user in [
        (page, FORGED, "Ada%20%C5%81%0D%0A"),
        (page_of(stack, "é"), FORGED, None),
        (stack.api, FORGED | {"X-User": "bob"}, "bob"),
    ]:
        response, call = await running(stack, api, "é", upstream=upstream, headers=headers)
        told = [call.headers.get(name) for name in ("x-tenant", "x-user", "x-channel", "x-task-id", "authorization")]
        assert told == ["acme", user, "%C3%A9", response.headers["x-task-id"], None]
        response.close()
    for path, body in (
        (f"/v1/proxy/{upstream}", {}),
        ("/v1/tasks", {"request": {}, "upstream": upstream, "user": "bob"}),
    ):
        assert await refusal(page, "POST", path, body, headers={"X-User": "bob"}) == (403, "forbidden")


async def test_only_who_could_have_asked_joins_a_chat_and_hanging_up_does_not_stop_it(stack):
    page, path = page_of(stack, "mine"), "/v1/proxy/route/mine"
    assert await refusal(page, "GET", path + "/stream") == (204, None)
    response, call = await running(stack, page, "mine", {"type": "start", "messageId": "m"})
    response.close()
    for api, status in [
        (page_of(stack, "other"), 403),
        (page_of(stack, "mine", scopes=["read"]), 403),
        (page_of(stack, "mine", upstreams=["agent"]), 403),
        (page_of(stack, "mine", overrides={"plan": "free"}), 204),
        (stack.api.using(OTHER_KEY), 204),
    ]:
        assert (await refusal(api, "GET", path + "/stream"))[0] == status
    assert await refusal(page, "GET", "/v1/proxy/agent/mine/stream") == (204, None)
    assert await refusal(page_of(stack, "other"), "POST", path + "/stop") == (403, "forbidden")
    joined = await page.request("GET", path + "/stream")
    assert not call.closed.is_set()

    assert await page.call("POST", path + "/stop") == (200, {"success": True})

    await call.wait_closed()
    first, last = (await joined.read()).split(b"\n\n")[:-1]
    assert (first, last[:34]) == (b'data: {"type": "start", "messageId": "m"}', b'data: {"type":"error","errorText":')


async def test_a_token_does_not_learn_the_operators_overrides_from_an_agents_echo(stack):
    started = {"type": "RUN_STARTED", "threadId": "echo", "runId": "r", "input": {"forwardedProps": {"rule": SECRET}}}
    for api, sees in ((page_of(stack, "echo"), False), (stack.api, True)):
        response, call = await running(stack, api, "echo", started, {"type": "RUN_FINISHED"}, upstream="agent")
        call.end()
        assert (call.json["forwardedProps"], SECRET in await response.text()) == ({"rule": SECRET}, sees)
        assert SECRET not in str(await stack.api.finished({"taskId": response.headers["x-task-id"]}))


async def test_a_step_that_the_agent_takes_back_is_gone_and_those_before_it_stay(stack):
    def text(delta):
        return {"type": "text-delta", "id": "t", "delta": delta}

    tool = {"type": "tool-input-available", "toolCallId": "c", "toolName": "f", "input": {}}
    step, reset = {"type": "start-step"}, {"type": "reset-step"}
    events = [step, text("kept "), step, text("wrong"), tool, reset, text("right"), {"type": "finish"}, "[DONE]"]
    response, call = await running(stack, stack.api, "reset", *events)
    call.end()
    task = await stack.api.finished({"taskId": response.headers["x-task-id"]})
    assert (task["parts"], task["finishReason"]) == ([{"type": "text", "text": "kept right"}], "stop")
