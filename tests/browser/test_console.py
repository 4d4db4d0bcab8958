import asyncio

import pytest
from playwright.async_api import expect

from tests.browser.pages import ask, open_console, shows
from tests.support.processes import until
from tokentee_cli.demo import SCRIPT, SOURCES, THOUGHT, demo_upstream


async def test_interleaved_answers_outlive_a_reload_a_gateway_and_a_worker(start, context):
    """Two tabs stream and two poll, all in one chat."""
    stack = await start(lease=3)
    tabs = [await open_console(context, stack.api.url, streams=streams) for streams in (True, False)]
    cases = [stack.upstream.case() for _ in range(3)]
    # Later requests repeat earlier questions only once those have text, so each still names its own case.
    for number, case in enumerate(cases):
        await ask(tabs[number % 2], case.marker)
        await case.call()

    def speak(*words):
        for pieces in zip(*words, strict=True):
            for case, piece in zip(cases, pieces, strict=True):
                case.calls[-1].text(piece)

    async def all_agree():
        for tab in tabs:
            await shows(tab, {case.marker: case.calls[-1].sent_text for case in cases})

    speak("你好，世界🌍", "👩‍💻写代码", "第三个\n\n𠮷")
    await all_agree()

    await asyncio.gather(*(tab.reload() for tab in tabs))
    speak("刷新之后", " 🎉 🎉", "一二\u2028三")
    tabs += [await open_console(context, stack.api.url, streams=streams) for streams in (True, False)]
    await all_agree()

    stack.gateways[0].kill()
    speak("网关没了", "🔌🔌🔌🔌", "四五六七")
    await expect(tabs[0].locator("#connection")).to_have_text("Reconnecting")
    stack.gateways[0].start()
    await all_agree()

    stack.workers[0].kill()
    await stack.add_worker()
    await until(lambda: all(len(case.calls) == 2 for case in cases), 40)
    speak("重新开始🚀", "换了工人👷", "八九十🔟。")
    for case in cases:
        case.calls[-1].finish()
    await all_agree()
    for tab in tabs:
        await expect(tab.locator(".turn .state")).to_have_text(["Done"] * 3)


async def test_stop_in_one_tab_stops_the_upstream_and_the_other_tab(stack, context):
    first, second = [await open_console(context, stack.api.url) for _ in range(2)]
    case = stack.upstream.case()
    await ask(first, case.marker)
    call = await case.call()
    call.text("so far")
    await shows(second, {case.marker: "so far"})

    await second.get_by_role("button", name="Stop").press("Enter")

    await call.wait_closed()
    for tab in (first, second):
        await expect(tab.locator(".turn .state")).to_have_text("Stopped")
        await shows(tab, {case.marker: "so far"})


async def test_dropping_the_connection_resumes_it_and_the_next_request_has_the_history(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.case()
    await page.get_by_label("Model").fill("tiny")
    await ask(page, case.marker)
    call = await case.call()
    call.text("one ")
    await shows(page, {case.marker: "one "})

    async with page.expect_request("**/events") as resumed:
        await page.get_by_role("button", name="Drop connection").click()
        call.text("two")

    assert (await resumed.value).headers["last-event-id"]
    await shows(page, {case.marker: "one two"})
    await ask(page, "more")
    request = (await case.call(1)).json
    assert request["model"] == "tiny"
    said = [(message["role"], message["content"]) for message in request["messages"]]
    assert said == [("user", case.marker), ("assistant", "one two"), ("user", "more")]


@pytest.mark.slow
async def test_the_demo_lasts_through_a_reload_and_shows_each_kind_of_part(start, context):
    async with demo_upstream() as url:
        page = await open_console(context, (await start(upstream_url=url)).api.url)
        await ask(page, "Think, cite sources and call a tool")
        await expect(page.locator(".text strong")).to_have_text("once")

        await page.reload()

        await expect(page.locator(".turn .state")).to_have_text("Running")
        await expect(page.locator(".turn .state")).to_have_text("Done")
        await expect(page.locator(".text pre")).to_have_text(SCRIPT.split("```")[1].removeprefix("sh"))
        await expect(page.locator(".reasoning")).to_have_text(THOUGHT)
        await expect(page.locator(".sources a")).to_have_text(list(SOURCES))
        await expect(page.locator(".tool code")).to_have_text('{"city": "Lisbon", "unit": "celsius"}')


@pytest.mark.parametrize("path", ["/console/missing.js", "/console/..%2Fpackage.json", "/package.json"])
async def test_only_the_consoles_files_are_served(stack, path):
    assert (await stack.api.call("GET", path))[0] == 404


async def test_files_come_under_a_strict_policy_and_revalidate(stack):
    page = await stack.api.request("GET", "/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert (await stack.api.request("GET", "/", {"If-None-Match": page.headers["etag"]})).status == 304
    assert (await stack.api.request("GET", "/client.js", {"If-None-Match": page.headers["etag"]})).status == 200
