"""Usage, rate limits and token budgets."""

import asyncio
import time

import anthropic
import openai
import pytest

from tests.integration.access.credentials import KEYED, OTHER_KEY, refusal, token
from tests.integration.users.helpers import new_name, outcomes, page, spends, try_submit, usage_of
from tokentee import AsyncClient
from tokentee.client import ApiError, Limits


async def test_usage_is_kept_by_user_upstream_and_day_and_outlives_its_tasks(shared):
    ann, before = new_name("ann"), await usage_of(shared.api)
    by_token = await page(shared, sub=ann).submit(spends(shared, 10, 5, cost=0.25))
    by_key = await shared.api.submit(spends(shared, 100, 50), user=ann)
    stopped = await shared.api.submit(case := shared.upstream.case(), user=ann, upstream="other")
    stream = await shared.api.open(stopped)
    (await case.call()).text("some words before the stop")
    await stream.until("delta")
    spent = (await shared.api.cancel(stopped))["usage"]
    for task in (by_token, by_key, stopped):
        assert (await shared.api.finished(task))["user"] == ann
        await shared.api.call("DELETE", f"/v1/tasks/{task['taskId']}")

    day = time.strftime("%Y-%m-%d", time.gmtime())
    assert spent.pop("estimated") and spent["outputTokens"] > 0
    of_default = {"requests": 2, "inputTokens": 110, "outputTokens": 55, "totalTokens": 165, "cost": 0.25}
    expected = [
        {"day": day, "upstream": "default", **of_default},
        {"day": day, "upstream": "other", "requests": 1, **spent},
    ]
    assert await usage_of(shared.gateways[1].api, user=ann) == expected
    growth = sum(row["totalTokens"] for row in await usage_of(shared.api)) - sum(row["totalTokens"] for row in before)
    assert growth == 165 + spent["totalTokens"]
    assert await usage_of(shared.api.using(OTHER_KEY), user=ann) == []


@pytest.mark.parametrize("query", ["usr=ann", "user=", "user=a&user=b", "days=0", "days=401"])
async def test_a_query_that_would_show_other_usage_than_was_meant_is_refused(shared, query):
    assert await refusal(shared.api, "GET", f"/v1/usage?{query}") == (422, "invalid_request")


async def test_a_limit_of_n_admits_n_over_all_gateways_and_channels(shared):
    ann, case = new_name("ann"), shared.upstream.says("hi")
    pages = [page(shared, number, sub=ann, limits={"requestsPerMinute": 17}) for number in range(60)]
    assert await outcomes(try_submit(each, case) for each in pages) == {"admitted": 17, "rate_limited": 43}
    assert 40 < (await try_submit(pages[0], case))["retryAfter"] <= 60
    neighbour = page(shared, sub=new_name("bob"), limits={"requestsPerMinute": 1})
    namesake = shared.api.using(token(OTHER_KEY, iss="rival", channel="c", sub=ann, limits={"requestsPerMinute": 1}))
    assert await outcomes(try_submit(each, case) for each in (neighbour, namesake)) == {"admitted": 2}


async def test_a_user_has_120_requests_by_default_and_a_token_without_one_counts_by_its_channel(shared):
    ann, case = new_name("ann"), shared.upstream.says("hi")
    by_key = (try_submit(shared.gateways[number % 2].api, case, user=ann) for number in range(125))
    assert await outcomes(by_key) == {"admitted": 120, "rate_limited": 5}
    claims = {"channel": new_name("chat"), "limits": {"requestsPerMinute": 2}}
    assert await outcomes(try_submit(page(shared, n, **claims), case) for n in range(4)) == {
        "admitted": 2,
        "rate_limited": 2,
    }


async def test_repeats_and_refusals_are_not_charged(shared):
    ann, case = new_name("ann"), shared.upstream.case()
    claims = {"sub": ann, "limits": {"requestsPerMinute": 2, "tokensPerDay": 40_000}}
    browser = page(shared, **claims)
    task = await browser.submit(case, msgId="m")
    for _ in range(3):
        assert (await browser.submit(case, msgId="m"))["taskId"] == task["taskId"]
        assert (await try_submit(browser, shared.upstream.case(), msgId="m"))["code"] == "conflict"
        assert (await try_submit(browser, case, onBusy="reject"))["code"] == "channel_busy"
    second = await page(shared, **claims).submit(case)
    assert (await try_submit(browser, case))["code"] == "rate_limited"
    assert (await browser.submit(case, msgId="m"))["taskId"] == task["taskId"]
    await asyncio.gather(shared.api.cancel(task), shared.api.cancel(second))
    assert [row["requests"] for row in await usage_of(shared.api, user=ann)] == [2]


async def test_a_budget_admits_one_call_after_another_until_it_is_spent(shared):
    claims, case = {"sub": new_name("ann"), "limits": {"tokensPerDay": 1000}}, spends(shared, 100, 200)
    for number in range(4):
        await shared.api.events(await page(shared, number, **claims).submit(case))
    refused = await try_submit(page(shared, **claims), case)
    assert refused["code"] == "budget_exceeded"
    assert abs(refused["retryAfter"] - (86400 - time.time() % 86400)) < 5


@pytest.mark.parametrize(
    ("claims", "fields", "asked", "admitted"),
    [
        ({}, {}, {}, 1),
        ({}, {}, {"n_predict": 1}, 1),
        ({"overrides": {"max_tokens": 300}}, {}, {"max_tokens": 100_000}, 3),
        ({"upstreams": ["short"]}, {"upstream": "short"}, {}, 7),
    ],
)
async def test_calls_at_once_reserve_what_they_may_spend(shared, claims, fields, asked, admitted):
    """The request is estimated at about 50 tokens."""
    ann, case = new_name("ann"), shared.upstream.case()
    case.request |= asked
    pages = [page(shared, number, sub=ann, limits={"tokensPerDay": 1000}, **claims) for number in range(20)]
    found = await outcomes(try_submit(each, case, **fields) for each in pages)
    assert found == {"admitted": admitted, "budget_exceeded": 20 - admitted}
    await shared.api.call("DELETE", f"/v1/users/{ann}")


async def test_stopping_each_answer_just_before_its_end_spends_the_budget_all_the_same(shared):
    ann = new_name("ann")
    browser, stops = page(shared, sub=ann, limits={"tokensPerDay": 1000}), 0
    while "code" not in (task := await try_submit(browser, case := shared.upstream.case())):
        stream = await browser.open(task)
        (await case.call()).text("word " * 400)
        await stream.until("delta")
        await browser.cancel(task)
        stops += 1
    assert (task["code"], stops) == ("budget_exceeded", 3)
    assert 1000 <= (await usage_of(shared.api, user=ann))[0]["totalTokens"] < 1400


async def test_an_interrupt_may_use_what_it_frees(shared):
    browser = page(shared, limits={"tokensPerDay": 1000})
    first = await browser.submit(shared.upstream.case())
    second = await browser.submit(shared.upstream.says("new"), onBusy="interrupt")
    assert [(await browser.finished(task))["status"] for task in (first, second)] == ["cancelled", "completed"]


async def test_every_route_that_makes_a_task_refuses_in_its_own_protocol(shared):
    names = ["default", "claude", "gemini", "ollama"]
    credential = token(channel="c", sub=new_name("ann"), upstreams=names, limits={"requestsPerMinute": 0})
    browser, url = shared.api.using(credential), shared.api.url
    chat = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    async with openai.AsyncOpenAI(base_url=url + "/v1", api_key=credential, max_retries=0) as client:
        for call in (client.chat.completions.create(**chat), client.embeddings.create(model="m", input="hi")):
            with pytest.raises(openai.RateLimitError) as caught:
                await call
            assert (caught.value.code, caught.value.response.headers["retry-after"]) == ("rate_limited", "60")
    async with anthropic.AsyncAnthropic(base_url=url + "/v1/proxy/claude", api_key=credential, max_retries=0) as client:
        with pytest.raises(anthropic.RateLimitError) as caught:
            await client.messages.create(max_tokens=9, **chat)
        assert caught.value.body["error"]["type"] == "rate_limit_error"
    status, gemini = await browser.call("POST", "/v1/proxy/gemini/v1beta/models/m:generateContent", {})
    assert (status, gemini["error"]["code"], gemini["error"]["status"]) == (429, 429, "RESOURCE_EXHAUSTED")
    status, ollama = await browser.call("POST", "/v1/proxy/ollama/api/chat", chat)
    assert (status, "too many requests" in ollama["error"]) == (429, True)
    use_chat = {"id": "c", "messages": [{"role": "user", "parts": []}]}
    assert await refusal(browser, "POST", "/v1/ai-sdk/chat", use_chat) == (429, "rate_limited")
    assert await refusal(browser, "POST", "/v1/tasks", {"publish": True}) == (429, "rate_limited")


async def test_the_python_client_mints_limits_and_reads_usage(shared):
    ann = new_name("ann")
    async with AsyncClient(shared.api.url, KEYED["key"]) as backend:
        minted = await backend.mint_token(
            channel=ann, scopes=["submit", "read"], sub=ann, limits=Limits(tokens_per_day=5)
        )
        async with AsyncClient(shared.api.url, minted.token) as browser:
            await browser.wait(await browser.submit(spends(shared, 3, 4).request))
            with pytest.raises(ApiError, match="used up today's tokens"):
                await browser.submit({})
        assert [(row.requests, row.total_tokens) for row in await backend.usage(user=ann)] == [(1, 7)]
    misspelt = page(shared, limits={"tokensPerday": 5})
    assert await refusal(misspelt, "POST", "/v1/tasks", {"request": {}}) == (401, "unauthorized")


async def test_a_tenants_quotas_cover_all_its_callers_and_no_other_tenant(start):
    stack = await start(tenant_requests_per_minute=5, tenant_tokens_per_day=200_000, **KEYED)
    case, refused = spends(stack, 0, 150_000), page(stack, limits={"requestsPerMinute": 0})
    assert await outcomes(try_submit(refused, case) for _ in range(9)) == {"rate_limited": 9}
    for caller in (stack.api, page(stack, limits={"tokensPerDay": 10**9})):
        await caller.events(await caller.submit(case))
    assert (await usage_of(stack.api))[0]["totalTokens"] == 300_000
    assert "This tenant has used up" in (await try_submit(stack.api, case))["message"]
    rival, quick = stack.api.using(OTHER_KEY), stack.upstream.says("hi")
    assert await outcomes(try_submit(rival, quick) for _ in range(8)) == {"admitted": 5, "rate_limited": 3}
