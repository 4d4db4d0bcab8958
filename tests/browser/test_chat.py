"""What the chat shows of an answer, and what it does with a question."""

import pytest
from playwright.async_api import expect

from tests.browser.pages import ask, channel_of, open_console, published, shows
from tests.support.processes import until
from tests.support.upstream import openai_chunk

MARKDOWN = """# Plan

Use **bold**, `code` and [a link](https://a.example/).

1. one

2. two
   - inner

| left | right |
|---|--:|
| a | 1 |

```python
if a < b:

    print("<b>")
```

> quoted

The end."""
FORMATTED = {
    "h1": ["Plan"],
    "strong": ["bold"],
    "a[href='https://a.example/']": ["a link"],
    "ol > li > p": ["one", "two"],
    "ol ul li": ["inner"],
    "td[align=right]": ["1"],
    "pre code": ['if a < b:\n\n    print("<b>")'],
    "blockquote": ["quoted"],
    "> p": ["Use bold, code and a link.", "The end."],
}
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
TEXTS = "(nodes) => nodes.map((node) => node.textContent)"


async def test_markdown_is_formatted_as_it_streams_and_as_after_a_reload(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.case()
    await ask(page, case.marker)
    call = await case.call()
    for at in range(0, len(MARKDOWN), 17):
        async with page.expect_response("**/v1/markdown"):
            call.text(MARKDOWN[at : at + 17])
    call.finish()

    async def formatted():
        found = {selector: await page.locator(f".text {selector}").evaluate_all(TEXTS) for selector in FORMATTED}
        return found == FORMATTED and not await page.locator(".rest").text_content()

    await until(formatted)
    await page.reload()
    await until(formatted)
    await page.evaluate("addEventListener('copy', (event) => (window.copied = event.clipboardData.getData('text')))")
    await page.get_by_role("button", name="Copy").click()
    assert await page.evaluate("copied") == MARKDOWN


@pytest.mark.slow
async def test_an_answer_longer_than_one_request_is_formatted_whole(stack, context):
    page = await open_console(context, stack.api.url)
    code = "line\n" * 6000

    await ask(page, stack.upstream.says("Some **bold** words.\n\n" * 6000, f"```\n{code}```\n\n# End").marker)

    await expect(page.locator(".text h1")).to_have_text("End")
    assert await page.locator(".text strong").count() == 6000
    assert await page.locator(".text pre").evaluate_all(TEXTS) == [code.rstrip()]


async def test_a_models_text_becomes_no_markup_script_or_request(stack, context):
    page, case, requested = await open_console(context, stack.api.url), stack.upstream.case(), []
    page.on("request", lambda request: requested.append(request.url))
    markup, elsewhere = "<img src=x onerror=alert(1)><b>bold</b>", f"{stack.upstream.origin}/image"
    await ask(page, case.marker + markup)
    call = await case.call()
    links = [{"url_citation": {"title": markup, "url": url}} for url in ("javascript:alert(1)", "https://a.example/")]
    call.write(openai_chunk({"reasoning_content": markup}) + openai_chunk({"content": markup, "annotations": links}))
    call.text(f"\n\n[run](javascript:alert(1)) [here](/v1/tasks) ![chart]({elsewhere})")
    call.finish()

    await shows(page, {case.marker + markup: f"{markup} [run](javascript:alert(1)) here Image: chart"})
    await expect(page.locator(".reasoning, .sources a")).to_have_text([markup] * 3)
    assert await page.locator(".turn :is(img, b)").count() == 0
    addresses = await page.locator(":is(.text, .sources) [href]").evaluate_all("links => links.map(a => a.href)")
    assert addresses == [elsewhere, "https://a.example/"]
    assert [url for url in requested if not url.startswith(stack.api.url)] == []


async def test_parts_stand_in_their_order_and_fit_a_phone(stack, context):
    page, name = await open_console(context, stack.api.url), "a_very_long_tool_name" * 5
    await page.set_viewport_size({"width": 390, "height": 800})
    events = [
        {"type": "reasoning", "text": "Hmm."},
        {"type": "delta", "text": "Looking."},
        {"type": "tool_run", "callId": "r", "name": name, "arguments": {"port": "Oslo"}},
        {"type": "tool_run", "callId": "r", "result": "noon"},
        {"type": "data", "name": "file", "data": {"url": PIXEL, "mediaType": "image/gif"}},
        {"type": "data", "name": "file", "data": {"url": f"{stack.upstream.origin}/a.png", "mediaType": "image/png"}},
        {"type": "delta", "text": "Found."},
        {"type": "usage", "usage": {"inputTokens": 3, "outputTokens": 1}},
    ]

    await published(stack.api, events, channel=channel_of(page))

    tool = f'Tool ran{name}{{"port":"Oslo"}}noon'
    await expect(page.locator(".parts > *")).to_have_text(
        ["ReasoningHmm.", "Looking.", tool, "", "File (image/png)", "Found."]
    )
    await expect(page.locator(".turn img")).to_have_js_property("naturalWidth", 1)
    await expect(page.locator(".turn footer > .muted")).to_have_text("1 token")
    box = await page.locator(".tool b").bounding_box()
    assert box["x"] + box["width"] <= 390


async def test_a_failed_answer_says_why_and_is_tried_again(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.case()
    await ask(page, case.marker)
    (await case.call()).reply(400, {"error": {"message": "No such model."}})
    await expect(page.locator(".turn .problem")).to_contain_text("No such model.")

    await page.get_by_role("button", name="Retry").click()

    (call := await case.call(1)).text("There.")
    call.finish()
    assert call.json == case.calls[0].json
    await expect(page.locator(".turn .state")).to_have_text(["Failed", "Done"])


async def test_stop_stays_in_one_place_and_hands_the_focus_on(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.case()
    stop = page.get_by_role("button", name="Stop")
    place = await stop.bounding_box()
    await ask(page, case.marker)
    (call := await case.call()).text("A paragraph.\n\n" * 100)
    await expect(page.locator(".text p")).to_have_count(100)
    assert await stop.bounding_box() == place

    await stop.press("Enter")

    await call.wait_closed()
    await expect(page.locator(".turn .state")).to_have_text("Stopped")
    await expect(page.get_by_label("Message")).to_be_focused()


async def test_a_wait_and_a_restart_are_shown_as_what_they_are(start, context):
    stack = await start(workers=0)
    page, case = await open_console(context, stack.api.url), stack.upstream.case()
    facts = page.locator(".turn footer > .muted")
    await ask(page, case.marker)
    await expect(facts).to_have_text("Waiting for a worker")
    worker = await stack.add_worker()
    call = await case.call()
    await expect(facts).to_have_text("Waiting for the first words")
    call.reply(429, {}, {"retry-after": "2"})
    await expect(facts).to_contain_text("The upstream answered 429; trying again at")
    (await case.call(1)).text("First try")
    await shows(page, {case.marker: "First try"})
    await expect(page.locator(".notice")).to_be_hidden()

    worker.kill()
    await stack.add_worker()
    (call := await case.call(2)).text("Second try")

    await shows(page, {case.marker: "Second try"})
    await expect(page.locator(".notice")).to_contain_text("started again")
    call.finish()
    await expect(page.locator(".turn .state")).to_have_text("Done")
    await page.reload()
    await expect(page.locator(".notice")).to_contain_text("started again")


async def test_a_question_of_100_kb_is_answered_and_stays_whole_in_the_history(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.says("Read.")
    question = case.marker + '长 "long" ' * 10_000 + "end"

    await ask(page, question)

    await expect(page.locator(".turn .state")).to_have_text("Done")
    await page.reload()
    await expect(page.locator(".text")).to_have_text("Read.")
    await ask(page, "more")
    assert [message["content"] for message in (await case.call(1)).json["messages"]] == [question, "Read.", "more"]


async def test_a_draft_and_an_unsent_question_outlive_a_reload(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.says("Here.")
    await page.route("**/v1/tasks", lambda route: route.abort())
    await ask(page, case.marker)
    await expect(page.locator(".turn .state")).to_have_text("Sending")
    await page.get_by_label("Message").fill("half a thought")

    await page.reload()

    await expect(page.locator(".turn .state")).to_have_text("Sending")
    await expect(page.get_by_label("Message")).to_have_value("half a thought")
    await page.unroute("**/v1/tasks")
    await shows(page, {case.marker: "Here."})
    assert len(case.calls) == 1


async def test_a_question_that_outlasts_the_clients_patience_is_kept_for_another_try(stack, context):
    page, case = await open_console(context, stack.api.url), stack.upstream.says("Here.")
    await page.route("**/v1/tasks", lambda route: route.abort())
    async with page.expect_request("**/v1/tasks"):
        await ask(page, case.marker)
    await page.evaluate("() => { const now = Date.now; Date.now = () => now() + 61_000 }")
    await expect(page.locator(".turn .state")).to_have_text("Not sent")
    await expect(page.locator(".turn .problem")).to_have_text("The gateway cannot be reached.")
    await page.unroute("**/v1/tasks")

    await page.get_by_role("button", name="Retry").click()

    await shows(page, {case.marker: "Here."})


async def test_a_tab_returns_to_its_own_chat(stack, context):
    first, second = [await open_console(context, stack.api.url) for _ in range(2)]
    own = first.url
    await first.get_by_role("link", name="Activity").click()
    await second.get_by_role("button", name="New chat").click()
    await expect(second).not_to_have_url(own)

    await first.get_by_role("link", name="Chat").click()

    await expect(first).to_have_url(own)


@pytest.mark.parametrize("count", [105, 100])
async def test_earlier_answers_are_loaded_in_their_order(stack, context, count):
    for number in range(count):
        events = [{"type": "delta", "text": f"a{number}"}]
        await published(stack.api, events, channel=f"long-{count}-{id(context)}", metadata={"prompt": f"q{number}"})
    page = await open_console(context, f"{stack.api.url}/#chat/long-{count}-{id(context)}")
    await expect(page.locator(".turn")).to_have_count(100)

    await page.get_by_role("button", name="Load earlier answers").click()

    await shows(page, {f"q{number}": f"a{number}" for number in range(count)})
    await expect(page.locator("#earlier")).to_be_hidden()
