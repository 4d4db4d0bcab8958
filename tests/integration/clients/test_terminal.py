import asyncio
import json
import os
import signal

import pytest

from tests.integration.clients.helpers import KEY, KEYED, Command
from tests.support.processes import TOKENTEE, free_port
from tests.support.stack import Stack

CLAUDE = '[upstreams.claude]\nurl = "ORIGIN"\nkind = "anthropic"\nretries = 0\n'
ESCAPES = "a\x1b]0;title\x07b\x9b2Jc\rd"


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("stack"), toml=CLAUDE, lease=2, **KEYED) as shared:
        yield shared


@pytest.fixture
async def begin(stack, tmp_path):
    """`await begin("ask", ...)` starts a command."""
    commands = []

    async def start(*arguments, env=None, **pipes):
        env = {"TOKENTEE_URL": stack.api.url, "TOKENTEE_API_KEY": KEY} | (env or {})
        commands.append(await Command.start([*TOKENTEE, *arguments], tmp_path, env, **pipes))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()


@pytest.fixture
def run(begin):
    async def to_the_end(*arguments, stdin=b"", **options):
        return await (await begin(*arguments, **options)).finish(stdin)

    return to_the_end


async def test_ask_reads_standard_input_and_prints_only_the_answer(stack, run):
    case = stack.upstream.says("你好\r\n", "\t🎉")

    plain, mixed = await asyncio.gather(
        run("ask", stdin=case.marker.encode(), env={"LC_ALL": "C"}),
        run("ask", "-m", "x", "-s", "Be brief", "--request", '{"top_p":1}', case.marker, "-", stdin="文".encode()),
    )

    assert plain == mixed == (0, "你好\r\n\t🎉\n", "")
    short, long = sorted((call.json for call in case.calls), key=len)
    assert short["messages"] == [{"role": "user", "content": case.marker}]
    assert (long["model"], long["top_p"]) == ("x", 1)
    assert [message["content"] for message in long["messages"]] == ["Be brief", case.marker + " 文"]


async def test_ask_words_its_request_for_the_upstreams_kind_and_reports_a_failure(stack, run):
    async def refuse(call):
        call.reply(400, {"error": {"type": "invalid_request_error", "message": "no such\nmodel \x1b[2J"}})

    case = stack.upstream.case(refuse)

    code, out, errors = await run("ask", "-u", "claude", "-m", "x", "-s", "Be brief", case.marker)

    assert (case.calls[0].json["system"], case.calls[0].json["max_tokens"]) == ("Be brief", 4096)
    assert (code, out, errors.count("\n")) == (1, "", 1)
    assert "no such model" in errors
    assert "\x1b" not in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_makes_ask_cancel(stack, begin, number):
    case = stack.upstream.case()
    command = await begin("ask", case.marker)
    call = await case.call()
    call.text("so far")
    await command.until("so far")

    command.process.send_signal(number)

    assert await command.finish() == (128 + number, "so far", "")
    await call.wait_closed()


async def test_ctrl_c_cancels_a_submit_that_has_had_no_reply(stack, begin, proxy):
    case, lost = stack.upstream.case(), proxy.swallow_reply(b"", b"202 Accepted")
    command = await begin("ask", "--channel", "lost", case.marker, env={"TOKENTEE_URL": proxy.url})
    await asyncio.wait_for(lost.wait(), 60)

    command.process.send_signal(signal.SIGINT)

    assert await command.finish() == (130, "", "")
    assert [task["status"] for task in (await stack.api.call("GET", "/v1/channels/lost"))[1]["tasks"]] == ["cancelled"]


async def test_a_closed_pipe_makes_ask_cancel_quietly(stack, begin):
    case, (reading, writing) = stack.upstream.case(), os.pipe()
    command = await begin("ask", case.marker, stdout=writing)
    os.close(reading)
    os.close(writing)
    call = await case.call()

    call.text("unread")

    assert await command.finish() == (141, "", "")
    await call.wait_closed()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
async def test_a_full_disk_makes_ask_cancel_and_say_so(stack, begin):
    case = stack.upstream.case()
    with open("/dev/full", "wb") as full:
        command = await begin("ask", case.marker, stdout=full)
    call = await case.call()

    call.text("unsaved")

    code, _, errors = await command.finish()
    assert (code, errors.count("\n"), "No space left" in errors) == (1, 1, True)
    await call.wait_closed()


async def test_a_models_text_cannot_drive_the_terminal(stack, begin, run):
    task = await stack.api.finished(await stack.api.submit(stack.upstream.says(ESCAPES)))
    screen, terminal = os.openpty()
    on_terminal = await begin("watch", task["taskId"], stdout=terminal)

    piped, as_json, listed, _ = await asyncio.gather(
        run("watch", task["taskId"]), run("watch", "--json", task["taskId"]), run("status"), on_terminal.finish()
    )

    shown = b""
    while not shown.endswith(b"\n"):
        shown += await asyncio.to_thread(os.read, screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert shown.decode() == "a␛]0;title␇b\ufffd2Jcd\r\n"
    assert piped == (0, "a␛]0;title␇b\ufffd2Jc\rd\n", "")
    assert "".join(json.loads(line).get("text", "") for line in as_json[1].splitlines()) == ESCAPES
    assert "a␛]0;title␇b" in listed[1]
    assert not set(as_json[1] + listed[1]) & set("\x1b\x07\x9b\r")


async def test_an_answer_that_starts_again(stack, begin):
    differs, repeats, whole = cases = [stack.upstream.case() for _ in range(3)]
    commands = [await begin("ask", differs.marker), await begin("ask", repeats.marker)]
    commands.append(await begin("ask", "--no-stream", whole.marker))
    for case in cases:
        (await case.call()).text("first")
    for command in commands[:2]:
        await command.until("first")

    stack.workers[-1].kill()
    await stack.add_worker()
    for case, pieces in zip(cases, (["second"], ["fir", "st, go on"], ["second"]), strict=True):
        call = await case.call(1)
        call.text(*pieces)
        call.finish()

    code, out, errors = await commands[0].finish()
    assert (code, out) == (4, "first\nsecond\n")
    assert "started again" in errors
    assert await commands[1].finish() == (0, "first, go on\n", "")
    assert await commands[2].finish() == (0, "second\n", "")


async def test_detach_status_watch_and_cancel(stack, begin, run):
    case = stack.upstream.case()
    task_id = (await run("ask", "--detach", case.marker))[1].strip()
    call = await case.call()
    call.text("so far")
    leaving, staying = await begin("watch", task_id), await begin("watch", task_id)
    await asyncio.gather(leaving.until("so far"), staying.until("so far"))
    leaving.process.send_signal(signal.SIGINT)
    assert await leaving.finish() == (130, "so far", "")

    everything, one = await asyncio.gather(run("status", "--json"), run("status", task_id))
    now = json.loads(everything[1])
    assert (now["tenant"], now["running"], now["tasks"][0]["taskId"]) == ("acme", 1, task_id)
    assert ["status", "running"] in map(str.split, one[1].splitlines())

    assert await run("cancel", task_id) == (0, f"{task_id} cancelled\n", "")
    await call.wait_closed()
    assert await staying.finish() == (3, "so far\n", "tokentee: The task was cancelled\n")


async def test_watch_a_channel_and_cancel_a_bubble(stack, begin, run):
    command, case = await begin("watch", "--channel", "room"), stack.upstream.case()
    await stack.api.submit(case, channel="room", msgId="slow")
    call = await case.call()
    call.text("one")
    await command.until("one")
    code, out, _ = await run("ask", "--json", "--channel", "room", stack.upstream.says("hello").marker)
    asked = json.loads(out)
    assert (code, asked["text"]) == (0, "hello")
    call.text("two")
    await command.until("two")

    cancelled = json.loads((await run("cancel", "--json", "--channel", "room", "--msg-id", "slow"))[1])

    await command.until("cancelled <==\n")
    assert (cancelled["status"], cancelled["text"]) == ("cancelled", "onetwo")
    assert command.out.decode().splitlines() == [
        *("==> slow <==", "one"),
        *(f"==> {asked['msgId']} <==", "hello", f"==> {asked['msgId']}: completed <=="),
        *("==> slow <==", "two", "==> slow: cancelled <=="),
    ]


async def test_mistakes_get_one_line(run):
    down = ["--url", f"http://127.0.0.1:{free_port()}"]
    expected = [
        (run("ask", *down, "hi"), 1, "Cannot reach the gateway at " + down[1]),
        (run("watch", *down, "--channel", "c"), 1, "Cannot reach the gateway"),
        (run("status", env={"TOKENTEE_API_KEY": ""}), 1, "TOKENTEE_API_KEY"),
        (run("cancel", "0" * 32), 1, "no such task"),
        (run("ask"), 2, "no prompt"),
        (run("ask", "--request", "[]"), 2, "--request must be a JSON object"),
    ]
    results = await asyncio.gather(*(command for command, _, _ in expected))
    for (code, out, errors), (_, expected_code, cause) in zip(results, expected, strict=True):
        assert (code, out, errors.count("\n")) == (expected_code, "", 1), errors
        assert cause in errors


async def test_status_searches_and_a_user_is_billed_and_erased(stack, run):
    mine = await stack.api.finished(await stack.api.submit(stack.upstream.says("by ann"), user="ann/1", channel="hers"))
    await stack.api.finished(await stack.api.submit(stack.upstream.says("by bob"), user="bob", channel="hers"))

    (code, table, _), (_, usage, _) = await asyncio.gather(
        run("status", "--user", "ann/1", "--status", "completed"), run("usage", "--user", "ann/1", "--json")
    )
    assert (code, mine["taskId"] in table, "by bob" in table, "REQUESTS" in table) == (0, True, False, True)
    assert [row["totalTokens"] for row in json.loads(usage)["usage"]] == [mine["usage"]["totalTokens"]]

    assert (await run("delete", "--user", "ann/1"))[0] == 0
    _, left, _ = await run("status", "--channel", "hers", "--json")
    assert [task["user"] for task in json.loads(left)["tasks"]] == ["bob"]
