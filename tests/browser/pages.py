"""Tabs to test with: one that runs the bare client, and one that shows the console."""

import secrets

from playwright.async_api import expect

from tests.support.processes import until

expect.set_options(timeout=30_000)

_START = """async (options) => {
  const { createClient } = await import("/client.js");
  window.client = createClient({ ...options, ...(window.mint && { token: window.mint }) });
  window.states = [];
  window.unsubscribe = client.subscribe((state) => states.push(state));
}"""


class Tab:
    """A blank page of the gateway's origin, with `client` subscribed and every state it gave in `states`."""

    @classmethod
    async def open(cls, context, origin, **options):
        tab = cls()
        tab.page, tab.channel = await context.new_page(), options.setdefault("channel", secrets.token_hex(8))
        tab.requests = []
        tab.page.on("request", lambda request: tab.requests.append(request))
        await tab.page.route("**/blank", lambda route: route.fulfill(body="", content_type="text/html"), times=1)
        await tab.page.goto(f"{origin}/blank")
        await tab.page.evaluate(_START, options)
        return tab

    async def call(self, name, *arguments):
        return await self.page.evaluate("([name, args]) => client[name](...args)", [name, list(arguments)])

    async def send(self, case, **options):
        return await self.call("send", case.request, options)

    async def bubble(self, msg_id, **fields):
        """Waits until the bubble has these fields."""

        async def matching():
            found = await self.call("getBubble", msg_id)
            return found and found.items() >= fields.items() and found

        return await until(matching, 40)

    async def connection(self, wanted):
        await self.page.wait_for_function("(wanted) => client.getSnapshot().connection === wanted", arg=wanted)

    @property
    def streams(self):
        return [request for request in self.requests if request.url.endswith("/events")]


async def open_console(context, url, *, streams=True):
    page = await context.new_page()
    if not streams:
        await page.add_init_script("delete window.ReadableStream")
    await page.goto(url)
    await expect(page.locator("#connection")).to_have_text("Live" if streams else "Polling")
    return page


async def open_activity(context, url, view="activity"):
    page = await context.new_page()
    await page.goto(f"{url.rstrip('/')}/#{view}")
    await expect(page.locator("#freshness")).to_have_text("Live")
    return page


def channel_of(page):
    return page.url.rpartition("/")[2]


async def published(api, events, **fields):
    """A completed task with these events, which needs no worker."""
    task = await api.open_task(**fields)
    status, reply = await api.publish(task, 1, [*events, {"type": "done", "status": "completed"}])
    assert status == 200, reply
    return task


async def ask(page, question):
    await page.get_by_label("Message").fill(question)
    await page.keyboard.press("Enter")


async def shows(page, answers):
    """Waits until the console holds exactly these questions and answers, in this order, apart from white space."""
    read = """() => [...document.querySelectorAll("#turns .turn")].map((turn) =>
      [".question", ".text"].map((part) => turn.querySelector(part)?.textContent ?? ""))"""
    wanted = [tuple(map(squeezed, turn)) for turn in answers.items()]
    seen = None

    async def matches():
        nonlocal seen
        return (seen := [tuple(map(squeezed, turn)) for turn in await page.evaluate(read)]) == wanted

    try:
        await until(matches, 40)
    except AssertionError:
        assert seen == wanted


def squeezed(text):
    return "".join(text.split())
