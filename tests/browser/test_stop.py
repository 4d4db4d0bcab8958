"""A Stop is shown as done only once it is, and it gets through."""

import signal

import pytest
from playwright.async_api import expect

from tests.browser.pages import Tab, ask, open_console, shows


async def answering(stack, page):
    await ask(page, (case := stack.upstream.case()).marker)
    (call := await case.call()).text("so far")
    await shows(page, {case.marker: "so far"})
    return case, call


@pytest.mark.parametrize("absent", ["gateway", "redis"])
async def test_it_is_stopping_until_the_gateway_has_stored_it(start, context, absent):
    stack = await start()
    page, process = await open_console(context, stack.api.url), stack.redis if absent == "redis" else stack.gateways[0]
    case, call = await answering(stack, page)
    process.signal(signal.SIGSTOP)

    await page.get_by_role("button", name="Stop").click()
    call.text(", and more")

    await expect(page.locator(".turn .state")).to_have_text("Stopping")
    assert not call.closed.is_set()
    process.signal(signal.SIGCONT)
    await expect(page.locator(".turn .state")).to_have_text("Stopped")
    await call.wait_closed()
    await shows(page, {case.marker: "so far"})


async def test_it_outlives_its_page(start, context):
    stack = await start()
    page = await open_console(context, stack.api.url)
    _, call = await answering(stack, page)
    stack.gateways[0].kill()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".turn .state")).to_have_text("Stopping")
    await page.close()
    stack.gateways[0].start()
    await stack.gateways[0].listening()

    page = await open_console(context, stack.api.url)

    await call.wait_closed()
    await expect(page.locator(".turn .state")).to_have_text("Stopped")


async def test_eight_tabs_all_send_show_and_stop(stack, context):
    tabs = [await Tab.open(context, stack.api.url) for _ in range(8)]
    for tab in tabs[-3:]:
        await tab.connection("streaming")
    for tab in tabs:
        msg_id = await tab.send(case := stack.upstream.case())
        (call := await case.call()).text("so far")
        await tab.bubble(msg_id, text="so far")
        assert await tab.call("stop", msg_id) is True
        await call.wait_closed()

    await tabs[0].page.evaluate("dispatchEvent(new Event('focus'))")
    await tabs[0].connection("streaming")
    await tabs[-3].connection("polling")
    await tabs[-1].page.evaluate("unsubscribe()")
    await tabs[-3].connection("streaming")


async def test_it_freezes_the_words_at_once_and_ends_as_the_gateway_stored_it(stack, context):
    tab, case, held = await Tab.open(context, stack.api.url), stack.upstream.case(), []
    await tab.page.route("**/cancel", lambda route: held.append(route))
    msg_id = await tab.send(case)
    (call := await case.call()).text("seen")
    await tab.bubble(msg_id, text="seen")

    stop = "(id) => { client.stop(id); client.stop(id); return client.getBubble(id) }"
    assert (await tab.page.evaluate(stop, msg_id)).items() >= {"status": "cancelled", "stopping": True}.items()
    call.text(" unseen")
    await tab.bubble(await tab.send(stack.upstream.says("later")), text="later")
    assert (await tab.call("getBubble", msg_id))["text"] == "seen"
    call.finish()

    await tab.bubble(msg_id, text="seen unseen", status="completed", stopping=False)
    for route in held:
        await route.continue_()
