import asyncio

import pytest

from tests.browser.pages import Tab
from tests.integration.clients.cutter import INSIDE_THE_SECOND, PIECES, cutting_after
from tests.support.api import text_of, types_of
from tests.support.nginx import nginx_before
from tests.support.processes import until
from tests.support.proxy import Proxy

KEY = "k" * 32


@pytest.fixture
async def proxy(stack):
    async with Proxy(stack.gateways[0].port) as between:
        between.origin = f"http://127.0.0.1:{between.port}"
        yield between


async def test_steps_share_a_bubble_and_bubbles_share_a_connection(stack, context):
    tab = await Tab.open(context, stack.api.url, channel="a b?#%中", patience=30)
    other = await tab.send(stack.upstream.says("other"))
    await tab.call("wait", other)
    before = await tab.page.evaluate_handle("(id) => client.getBubble(id)", other)

    await tab.send(stack.upstream.says("Looking. "), msgId="m?#1", metadata={"n": 1})
    await tab.call("wait", "m?#1")
    await tab.send(stack.upstream.says("Found", " it."), msgId="m?#1", step=1)
    bubble = await tab.call("wait", "m?#1")

    assert (bubble["text"], bubble["step"], bubble["metadata"]) == ("Looking. Found it.", 1, {"n": 1})
    assert len(tab.streams) == 1
    assert await before.evaluate("(old) => Object.isFrozen(old) && old === client.getSnapshot().bubbles[0]")


async def test_stop_may_overtake_its_submit(stack, context):
    tab, case, held = await Tab.open(context, stack.api.url), stack.upstream.case(), []
    await tab.page.route("**/v1/tasks", lambda route: held.append(route))
    msg_id = await tab.send(case)

    assert await tab.call("stop", msg_id) is True
    async with tab.page.expect_response("**/v1/tasks") as submitted:
        await (await until(lambda: held))[0].continue_()

    assert (await (await submitted.value).json())["status"] == "cancelled"
    assert (await tab.bubble(msg_id))["status"] == "cancelled"
    assert case.calls == []


async def test_a_submit_whose_reply_is_lost_makes_one_answer(stack, context):
    tab, case = await Tab.open(context, stack.api.url), stack.upstream.says("once")
    await tab.page.evaluate("""() => {
      const real = fetch;
      window.fetch = (url, init) => {
        if (init.method !== "POST") return real(url, init);
        window.fetch = real;
        return real(url, init).then(() => Promise.reject(new TypeError("The reply is lost.")));
      };
    }""")
    async with tab.page.expect_response(lambda reply: reply.url.endswith("/v1/tasks") and reply.status == 200):
        msg_id = await tab.send(case)

    assert (await tab.call("wait", msg_id))["text"] == "once"
    assert len(case.calls) == 1


async def test_a_refused_submit_fails_its_bubble(stack, context):
    tab = await Tab.open(context, stack.api.url)
    bubble = await tab.call("wait", await tab.send(stack.upstream.case(), upstream="nowhere"))
    assert (bubble["status"], bubble["error"]["code"]) == ("failed", "unknown_upstream")


async def test_missed_heartbeats_reveal_a_dead_connection(stack, context, proxy):
    tab, case = (
        await Tab.open(context, proxy.origin, heartbeat=1, patience=1, transport="stream"),
        stack.upstream.case(),
    )
    await tab.call("wait", await tab.send(stack.upstream.says("all is quiet")))
    # Nothing is unfinished, so only the silence can tell.
    streams = len(tab.streams)
    proxy.blackhole()
    await until(lambda: len(tab.streams) > streams)
    proxy.heal()
    proxy.cut()

    await stack.api.submit(case, channel=tab.channel, msgId="m")
    (await case.call()).text("back")
    await tab.bubble("m", text="back")


async def test_a_cut_in_the_middle_of_an_event_loses_and_repeats_nothing(stack, context):
    case = stack.upstream.case()
    async with cutting_after(INSIDE_THE_SECOND, stack.gateways[0].port) as (url, cut):
        tab = await Tab.open(context, url, transport="stream", patience=30)
        msg_id, call = await tab.send(case), await case.call()
        for piece in PIECES:
            call.text(piece)
            await tab.bubble(msg_id, text=call.sent_text)
        call.finish()

        await tab.bubble(msg_id, status="completed", text="".join(PIECES))
        assert cut.is_set() and len(tab.streams) == 2


async def test_an_event_source_that_never_closes_itself_goes_quiet_after_done(stack, browser):
    """It does without `context`, since Firefox reports the 204 as an error of the page."""
    task, page, statuses = await stack.api.submit(stack.upstream.says("hi")), await browser.new_page(), []
    await page.goto(f"{stack.api.url}/healthz")
    page.on("response", lambda response: "/events" in response.url and statuses.append(response.status))
    listen = """(url) => new Promise((resolve) => {
      const source = new EventSource(url), events = [];
      source.onmessage = ({ data }) => events.push(JSON.parse(data));
      source.onerror = () => source.readyState === EventSource.CLOSED && resolve(events);
    })"""

    events = await asyncio.wait_for(page.evaluate(listen, task["eventsUrl"]), 30)

    assert (text_of(events), types_of(events).count("done"), events[-1]["type"]) == ("hi", 1, "done")
    await until(lambda: statuses == [200, 204])
    await page.close()


async def test_it_polls_when_a_proxy_holds_the_stream_back(stack, context):
    nginx = await nginx_before(stack, "gzip on; gzip_types *; proxy_ignore_headers X-Accel-Buffering;")
    tab, case = await Tab.open(context, nginx.url, patience=0.5), stack.upstream.case()
    msg_id = await tab.send(case)
    (call := await case.call()).text("你好")

    await tab.bubble(msg_id, text="你好", status="running")
    await tab.connection("polling")
    call.text("🌍")
    call.finish()
    assert (await tab.call("wait", msg_id))["text"] == "你好🌍"


async def test_it_polls_when_only_a_streams_headers_get_through(stack, context):
    await context.add_init_script("""const real = fetch;
      window.fetch = async (url, init) =>
        url.endsWith("/events") ? new Response(new ReadableStream()) : real(url, init)""")
    tab, case = await Tab.open(context, stack.api.url, patience=0.5, heartbeat=600), stack.upstream.case()
    await tab.connection("streaming")
    msg_id = await tab.send(case)
    (await case.call()).text("held")

    await tab.bubble(msg_id, text="held", status="running")
    await tab.connection("polling")


async def test_going_back_from_polling_to_a_stream_repeats_nothing(stack, context):
    tab, case = await Tab.open(context, stack.api.url, patience=1.5), stack.upstream.case()
    msg_id = await tab.send(case)
    (call := await case.call()).text("one ")
    await tab.bubble(msg_id, text="one ")
    held = []
    await tab.page.route("**/events", lambda route: held.append(route))
    await tab.call("reconnect")
    await tab.connection("polling")
    call.text("two ")
    await tab.bubble(msg_id, text="one two ")

    await tab.page.unroute("**/events")
    await tab.page.evaluate("dispatchEvent(new Event('online'))")
    await tab.connection("streaming")
    call.text("three")

    await tab.bubble(msg_id, text="one two three", status="running")


@pytest.mark.parametrize("transport", ["stream", "poll"])
async def test_a_task_that_vanished_meanwhile_ends_its_bubble(stack, context, transport):
    tab, case = await Tab.open(context, stack.api.url, transport=transport, patience=1), stack.upstream.case()
    msg_id = await tab.send(case)
    (await case.call()).text("half")
    bubble = await tab.bubble(msg_id, text="half")
    await tab.page.evaluate("unsubscribe()")
    await tab.connection("closed")

    await stack.api.call("DELETE", f"/v1/tasks/{bubble['taskId']}")

    bubble = await tab.call("wait", msg_id)
    assert (bubble["text"], bubble["status"], bubble["error"]["code"]) == ("half", "failed", "state_lost")


async def test_tokens_are_renewed_and_refusals_are_reported(start, context):
    stack, minted = await start(api_keys=f"acme:{KEY}", key=KEY), []

    async def mint():
        body = {"channel": "c", "scopes": ["read"], "ttl": 600 if minted else 2}
        minted.append((await stack.api.call("POST", "/v1/tokens", body))[1]["token"])
        return minted[-1]

    refused = await Tab.open(context, stack.api.url, token="nonsense")
    await refused.connection("failed")
    await refused.page.evaluate("dispatchEvent(new Event('focus'))")
    await until(lambda: len(refused.streams) == 2)
    await context.expose_function("mint", mint)
    tab, case = await Tab.open(context, stack.api.url, channel="c"), stack.upstream.case()
    await stack.api.submit(case, channel="c", msgId="m")
    (call := await case.call()).text("before ")
    await until(lambda: len(minted) == 2)
    call.text("after")
    await tab.bubble("m", text="before after")

    assert await tab.call("stop", "m") is False
    assert (await tab.call("getSnapshot"))["error"]["code"] == "forbidden"
    call.text(" more")
    await tab.bubble("m", text="before after more", status="running")


async def test_updates_wait_for_their_batch_except_the_first_words(stack, context):
    await context.add_init_script("window.waiting = []; window.requestIdleCallback = (run) => waiting.push(run)")
    tab, case = await Tab.open(context, stack.api.url, batch="idle", patience=30), stack.upstream.case()
    msg_id = await tab.send(case)
    (call := await case.call()).text("first")
    await tab.bubble(msg_id, text="first")
    call.text(" second")
    await until(lambda: has_text(stack, tab, "first second"))
    assert (await tab.call("getBubble", msg_id))["text"] == "first"

    async def idle():
        await tab.page.evaluate("waiting.splice(0).forEach((run) => run())")
        return (await tab.call("getBubble", msg_id))["text"] == "first second"

    await until(idle)


async def has_text(stack, tab, text):
    return (await stack.api.call("GET", f"/v1/channels/{tab.channel}"))[1]["tasks"][0]["text"] == text
