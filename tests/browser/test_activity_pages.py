"""The console's pages for operators."""

import re
import signal
from datetime import UTC, datetime

from playwright.async_api import expect

from tests.browser.pages import open_activity, published

WORDS = [{"type": "delta", "text": "words"}]


async def test_a_reported_task_is_found_by_any_id_however_old(start, context):
    stack = await start()
    refused = stack.upstream.case(lambda call: refuse(call, "No such model."))
    failed = await stack.api.submit(refused, channel="their-chat", msgId="their-message", user="<b>ann</b>")
    await stack.api.finished(failed)
    await stack.api.submit(running := stack.upstream.case())
    (await running.call()).text("still going")
    for _ in range(60):
        await published(stack.api, WORDS)
    page = await open_activity(context, stack.api.url)
    ids = page.locator("#tasks .id")

    await expect(ids).to_have_count(50)
    await page.get_by_role("button", name="Show older tasks").click()
    await expect(ids).to_have_count(62)
    await expect(page.locator("#tasks .about").last).to_contain_text(str(datetime.now(UTC).year))
    await page.get_by_label("Status").select_option("Running")
    await expect(page.locator("#tasks .excerpt")).to_have_text(["still going"])
    await page.get_by_label("Status").select_option("Any status")
    await expect(ids).to_have_count(50)
    for kind, name in {"channel": "their-chat", "msgId": " their-message ", "user": "<b>ann</b>"}.items():
        await find(page, name)
        await expect(page.locator("#matches")).to_have_text(f"Tasks of {kind} {name.strip()}")
        await expect(ids).to_have_text([failed["taskId"]])
    await find(page, "not a name, nor is this: 长 {}")
    await expect(page.locator("#tasks")).to_have_attribute("data-empty", "No stored task matches.")
    await find(page, failed["taskId"])

    await expect(page).to_have_url(f"{stack.api.url}/#task/{failed['taskId']}")
    await page.reload()
    await expect(page.locator("#task-error")).to_contain_text("No such model.")
    await expect(page.locator("#task-facts")).to_contain_text(re.compile("their-message.*their-chat.*ann.*HTTP 400"))
    await expect(page.locator("#timeline .what")).to_have_text(["Submitted", "Attempt 1 started", re.compile("Failed")])


async def refuse(call, message):
    call.reply(400, {"error": {"message": message}})


async def find(page, name):
    await page.get_by_label("Find").fill(name)
    await page.keyboard.press("Enter")


async def test_rows_hold_still_and_a_cancel_names_its_task(start, context):
    stack = await start()
    meant, other = stack.upstream.case(), stack.upstream.case()
    task = await stack.api.submit(meant, user="ann")
    page = await open_activity(context, stack.api.url)
    box = await page.get_by_role("button", name="Cancel").bounding_box()
    newer = await stack.api.submit(other, user="bob")
    await expect(page.locator("#newer")).to_have_text("Show 1 new task")

    await page.mouse.click(box["x"] + 5, box["y"] + 5)
    await expect(page.locator("#confirm-facts")).to_contain_text(f"{task['taskId']}Userann")
    await page.keyboard.press("Enter")
    assert (await stack.api.get(task))["status"] == "running"
    await page.keyboard.press("Enter")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")

    await (await meant.call()).wait_closed()
    await expect(page.locator("#tasks .state")).to_have_text(["Stopped"])
    await expect(page.get_by_role("link", name=task["taskId"])).to_be_focused()
    assert (await stack.api.get(newer))["status"] == "running"
    await page.locator("#newer").click()
    await expect(page.locator("#tasks .state")).to_have_text(["Running", "Stopped"])


async def test_a_tasks_page_says_why_it_is_quiet_and_since_when(start, context):
    stack = await start(workers=0)
    task = await stack.api.submit(case := stack.upstream.case())
    page = await open_activity(context, stack.api.url, f"task/{task['taskId']}")
    now = page.locator("#task-now")

    await expect(now).to_contain_text(re.compile(r"No worker serves the upstream default, since \d"))
    await stack.add_worker()
    await expect(now).to_contain_text("Waiting for the first words, since")
    (await case.call()).reply(429, {}, {"retry-after": "3"})
    await expect(now).to_contain_text(re.compile("The upstream answered 429; trying again at .*, since"))
    (call := await case.call(1)).text("half")
    await expect(page.locator("#watched .text")).to_have_text("half")
    await expect(now).to_contain_text("The upstream has been silent, since")
    await page.get_by_role("button", name="Cancel", exact=True).click()
    await page.get_by_role("button", name="Cancel the task").click()

    await call.wait_closed()
    await expect(page.locator("#timeline .what")).to_have_text(
        ["Submitted", "Attempt 1 started", re.compile("429"), "Output, until this time", "Stopped on request"]
    )
    await expect(page.locator("#task-title")).to_be_focused()
    await stack.api.call("DELETE", f"/v1/tasks/{task['taskId']}")
    await expect(now).to_contain_text("There is no such task")


async def test_an_outage_is_shown_where_the_reader_looks(start, context):
    stack = await start()
    for _ in range(40):
        await published(stack.api, WORDS)
    page = await open_activity(context, stack.api.url)
    await page.locator("#tasks li").last.scroll_into_view_if_needed()

    stack.redis.kill()

    await expect(page.locator("#freshness")).to_contain_text("Not updated since")
    await expect(page.locator("#freshness")).to_be_in_viewport()
    await expect(page.locator(".figures dd")).to_have_text(["?"] * 3)
    for view, rows in {"activity": "#tasks", "upstreams": "#workers", "usage": "#spenders"}.items():
        await page.goto(f"{stack.api.url}/#{view}")
        await page.reload()
        await expect(page.locator("#freshness")).to_contain_text("Unknown")
        said = await page.locator(rows).evaluate("(list) => getComputedStyle(list, '::before').content")
        assert said == '"Unknown"'
    stack.redis.start()
    await expect(page.locator("#freshness")).to_have_text("Live")


async def test_upstreams_show_their_cap_failures_and_workers(start, context):
    stack = await start(upstream_concurrency=1)
    await stack.api.finished(await stack.api.submit(stack.upstream.case(lambda call: refuse(call, "No."))))
    await stack.api.submit(case := stack.upstream.case())
    call = await case.call()
    await stack.api.submit(case)
    page = await open_activity(context, stack.api.url, "upstreams")

    await expect(page.locator("#upstreams .state")).to_have_text(["At its cap"])
    await expect(page.locator("#upstreams .muted")).to_contain_text("1 worker · at most 1 call at once")
    await expect(page.locator("#upstreams a")).to_contain_text(["1 running", "1 queued", "1 failed in the last hour"])
    stack.workers[0].signal(signal.SIGTERM)
    await expect(page.locator("#workers .state")).to_have_text(["Draining"])
    await expect(page.locator("#count-workers")).to_have_text("0")
    await expect(page.locator("#upstreams .state")).to_have_text(["No worker"])
    call.finish()
    await expect(page.locator("#workers .state")).to_have_count(0)
    await page.get_by_role("link", name="1 failed").click()
    await expect(page.locator("#tasks .state")).to_have_text(["Failed"])


async def test_usage_shows_who_is_spending(start, context):
    stack = await start(workers=0)
    for user, count in [("ann", 100), ("<b>bob</b>", 3000), ("ann", 900), (None, 1)]:
        usage = {"type": "usage", "usage": {"inputTokens": 0, "outputTokens": count}}
        await published(stack.api, [*WORDS, usage], user=user)

    page = await open_activity(context, stack.api.url, "usage")

    await expect(page.locator("#spenders li")).to_have_text(
        ["<b>bob</b>3,000 tokens", "ann1,000 tokens", "Other users, and tasks without one1 token"]
    )
    segments = page.locator("#chart div:last-child .swatch")
    assert await segments.evaluate_all("(all) => all.map((each) => Math.round(parseFloat(each.style.height)))") == [
        75,
        25,
        0,
    ]
    await page.get_by_role("link", name="ann").click()
    await expect(page.locator("#tasks li")).to_have_count(2)
