import pytest
from playwright.async_api import expect

from tests.support.processes import until

KEY, OTHER_KEY = "k" * 32, "with:colon" + "o" * 32


async def sign_in(context, url, typed):
    page = await context.new_page()
    await page.goto(url)
    await page.get_by_label("API key").fill(typed)
    await page.keyboard.press("Enter")
    return page


async def test_a_key_is_taken_as_it_was_printed_and_shows_only_its_tenant(start, context):
    stack = await start(api_keys=f"acme:{KEY},rival:{OTHER_KEY}", key=KEY)
    await stack.api.finished(await stack.api.submit(stack.upstream.says("ours")))
    url = f"{stack.api.url}/#activity"

    refused = await sign_in(context, url, "acme:wrong")
    await expect(refused.locator("#sign-in .problem")).to_contain_text("does not know this key")
    for typed, tenant in {
        KEY: "acme",
        f" acme:{KEY} ": "acme",
        OTHER_KEY: "rival",
        f"rival:{OTHER_KEY}": "rival",
    }.items():
        page = await sign_in(context, url, typed)
        await expect(page.locator("#tenant")).to_have_text(tenant)
        await expect(page.locator("#freshness")).to_have_text("Live")
        await expect(page.locator("#tasks .excerpt")).to_have_text(["ours"] if tenant == "acme" else [])


async def test_signing_out_signs_every_tab_out(start, context):
    stack = await start(api_keys=f"acme:{KEY}", key=KEY, workers=0)
    tabs = [await sign_in(context, stack.api.url, KEY) for _ in range(2)]
    await tabs[1].get_by_label("Message").fill("a private draft")

    await tabs[0].get_by_role("button", name="Sign out").click()

    for tab in tabs:
        await expect(tab.get_by_label("API key")).to_be_visible()
        assert await tab.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("where", ["chat", "activity"])
async def test_a_key_that_stops_working_brings_the_form_back(start, context, where):
    stack = await start(api_keys=f"acme:{KEY}", key=KEY, workers=0)
    page, gateway = await sign_in(context, f"{stack.api.url}/#{where}", KEY), stack.gateways[0]
    await expect(page.locator("#connection" if where == "chat" else "#freshness")).to_have_text("Live")

    gateway.kill()
    gateway.env["TOKENTEE_API_KEYS"] = f"acme:{OTHER_KEY}"
    gateway.start()
    await until(stack.api.ready)

    await expect(page.get_by_label("API key")).to_be_focused()
