"""`createPublisher`, in Node."""

import json

from tests.browser.test_node import in_node
from tests.integration.access.credentials import KEY
from tests.support.proxy import Proxy


async def published(stack, script, url=None):
    """What the script returns. It has `publisher`, `get(task)` and `cancel(task)`."""
    return await in_node(f"""
        const {{ createPublisher }} = await import("tokentee-client"), errors = [], token = {json.dumps(KEY)};
        const onError = (error) => errors.push(error.message);
        const publisher = createPublisher({{ url: "{url or stack.api.url}", token, onError }});
        const call = (method, path) => fetch("{stack.gateways[1].api.url}/v1/tasks/" + path,
            {{ method, headers: {{ authorization: "Bearer " + token }} }}).then((response) => response.json());
        const get = ({{ taskId }}) => call("GET", taskId), cancel = ({{ taskId }}) => call("POST", taskId + "/cancel");
        const never = new Promise(() => {{}});
        {script}""")


async def test_a_block_publishes_text_whose_characters_are_split_and_what_it_throws_fails_it(stack):
    whole, failed, thrown = await published(
        stack,
        """
        const outcome = await publisher.publish({ channel: "js" }, async (answer) => {
          await answer.reasoning("hm");
          for (const half of "a🦜b".split("")) await answer.text(half), await new Promise((go) => setTimeout(go, 5));
          await answer.send({ type: "tool_run", callId: "r", name: "f", arguments: { a: 1 }, result: "\\ud800" });
        });
        const task = await publisher.openTask({ startWithin: 60 });
        const thrown = await publisher.publish(task, () => { throw new RangeError("no tide"); }).catch(String);
        return [await get(outcome), await get(task), thrown];""",
    )
    assert (whole["status"], whole["reasoning"], whole["text"]) == ("completed", "hm", "a🦜b")
    assert (whole["parts"][-1]["arguments"], whole["parts"][-1]["result"]) == ('{"a":1}', "\ufffd")
    assert (failed["error"]["message"], thrown) == ("The publisher's code threw RangeError.", "RangeError: no tide")


async def test_a_cancel_aborts_the_signal_and_ends_a_block_or_a_stream_that_waits(stack):
    assert await published(
        stack,
        """
        let signal, isCancelled = false;
        const { status } = await publisher.publish({}, (it) => ((signal = it.signal), cancel(it), never));
        const task = await publisher.run(new ReadableStream({ cancel: () => void (isCancelled = true) }));
        await cancel(task);
        await publisher.close();
        return [status, signal.aborted, isCancelled, errors];""",
    ) == ["cancelled", True, True, []]


async def test_runs_finish_before_close_run_once_and_a_bad_event_fails_only_its_own(stack):
    texts, bad, errors, starts = await published(
        stack,
        """
        let starts = 0;
        async function* count(name) { starts++; for (let n = 0; n < 50; n++) yield `${name}.${n} `; }
        const names = [...Array(50).keys()];
        const tasks = await Promise.all(names.map((name) => publisher.run(count(name), { msgId: `js${name}` })));
        await publisher.run(count("again"), { msgId: "js0" });
        const bad = await publisher.run([{ type: "delat" }]);
        await publisher.close();
        return [(await Promise.all(tasks.map(get))).map(({ text }) => text), await get(bad), errors, starts];""",
    )
    assert (texts, starts) == (["".join(f"{name}.{n} " for n in range(50)) for name in range(50)], 50)
    assert (bad["error"]["code"], ["'delat'" in message for message in errors]) == ("invalid_event", [True])


async def test_a_long_answer_ends_exact_through_cut_connections_and_a_long_silence(stack):
    async with Proxy(stack.gateways[0].port) as proxy:
        requests = []

        def cut_some(data):
            if b"POST /v1/events" in data:
                requests.append(data)
                if len(requests) % 7 == 0:
                    proxy.swallow_reply(b"", b"running")
            return data

        proxy.rewrite = cut_some
        task = await published(
            stack,
            """
            return get(await publisher.publish({}, async (answer) => {
              for (let n = 0; n < 300; n++) await answer.text(`${n} `.repeat(2000));
              const lost = await publisher.openTask();
              while ((await get(lost)).status === "running") await new Promise((go) => setTimeout(go, 200));
            }));""",
            f"http://127.0.0.1:{proxy.port}",
        )
    assert len(requests) > 14
    assert (task["status"], task["text"]) == ("completed", "".join(f"{n} " * 2000 for n in range(300)))


async def test_a_queued_run_starts_when_the_channel_is_free(stack):
    assert await published(
        stack,
        """
        let hasBegun = false;
        const first = await publisher.openTask({ channel: "js-turns" });
        const source = () => ((hasBegun = true), ["late"]);
        const second = await publisher.run(source, { channel: "js-turns", onBusy: "queue" });
        const before = [(await get(second)).status, hasBegun];
        await cancel(first);
        await publisher.close();
        return [...before, (await get(second)).text];""",
    ) == ["queued", False, "late"]
