"""The native routes."""

import asyncio
import json
import re
import subprocess
import sys
from urllib.parse import quote

import jsonschema_rs
import pytest
from yarl import URL

from tests.integration.access.credentials import KEY, KEYED, refusal
from tests.support.api import Stream, text_of, types_of
from tests.support.processes import clean_env
from tokentee_gateway.app import OPERATIONS

NO_TASK = "0" * 32


async def test_a_submit_answers_with_the_queued_task(stack):
    case = stack.upstream.says("a", "b")
    response = await stack.api.request("POST", "/v1/tasks", json={"request": case.request, "metadata": {"k": [1]}})
    task = await response.json()

    assert (response.status, response.headers["X-Task-Id"], task["msgId"]) == (202, task["taskId"], task["taskId"])
    assert (task["status"], task["metadata"], task["step"], task["channel"]) == ("queued", {"k": [1]}, 0, None)
    assert text_of(await stack.api.events(task["eventsUrl"])) == "ab"
    finished = await stack.gateways[1].api.get(task)
    assert finished.keys() == task.keys() and finished["createdAt"] == task["createdAt"] <= finished["finishedAt"]
    assert case.marker not in json.dumps(finished)


async def test_repeating_a_submit_calls_the_upstream_once(stack):
    case = stack.upstream.says("once")
    bodies = [{"request": dict(order(case.request.items())), "msgId": "twice"} for order in (list, reversed)] * 10
    replies = await asyncio.gather(
        *(stack.gateways[n % 3 % 2].api.call("POST", "/v1/tasks", body) for n, body in enumerate(bodies))
    )

    assert sorted(status for status, _ in replies) == [200] * 19 + [202]
    assert len({task["taskId"] for _, task in replies}) == 1
    finished = await stack.api.finished(replies[0][1])
    assert await stack.api.call("POST", "/v1/tasks", bodies[0]) == (200, finished)
    assert len(case.calls) == 1


async def test_another_request_needs_another_msg_id_step_or_channel(stack):
    first = await stack.api.submit(stack.upstream.says(), channel="conflict", msgId="m")
    other = {"request": stack.upstream.says().request, "channel": "conflict", "msgId": "m"}

    assert await refusal(stack.api, "POST", "/v1/tasks", other) == (409, "conflict")
    for change in ({"msgId": "n"}, {"step": 1}, {"channel": "conflict 2"}):
        assert await refusal(stack.api, "POST", "/v1/tasks", other | change) == (202, None)
    assert await stack.api.call("DELETE", f"/v1/tasks/{first['taskId']}") == (204, None)
    assert await refusal(stack.api, "POST", "/v1/tasks", other) == (202, None)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"request": None}, "request"),
        ({"request": []}, "request"),
        ({"request": {"n": 2}}, "one answer"),
        ({"request": {"N": "2"}}, "one answer"),
        ({"request": {"generation_config": {"candidateCount": 3}}}, "one answer"),
        ({"msgid": "typo"}, "msgid"),
        *(({field: name}, field) for field in ("msgId", "channel") for name in ("", "..", "a/b", "a\n", "x" * 257, 7)),
        *(({"step": step}, "step") for step in (-1, 1.5, "1", 10**30)),
        *(({"cancelIfUnwatchedFor": wait}, "cancelIfUnwatchedFor") for wait in (0, "5", 1e99)),
        ({"upstream": "http://127.0.0.1:1"}, "No worker has announced"),
        ({"params": {"unknown": "a"}}, "params"),
        ({"params": {"a": 1}}, "params"),
    ],
)
async def test_a_wrong_field_is_named(stack, fields, named):
    status, reply = await stack.api.call("POST", "/v1/tasks", {"request": {}} | fields)
    assert status == 422 and named in reply["error"]["message"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'{"request": {',
        b'{"request": {}} trailing',
        b'{"request": {"t": NaN}}',
        b'{"request": {"t": "\xff"}}',
        b'{"request": {"\xff": 1}}',
        b'{"request": {"t": "\\ud800"}}',
        '{"request": {}}'.encode("utf-16"),
    ],
)
async def test_a_body_that_is_not_json_in_utf8_is_a_400(stack, data):
    assert await refusal(stack.api, "POST", "/v1/tasks", data=data) == (400, "invalid_json")


async def test_a_byte_order_mark_and_any_content_type_are_fine(stack):
    data = json.dumps({"request": stack.upstream.says("ok").request}).encode("utf-8-sig")
    _, task = await stack.api.call("POST", "/v1/tasks", data=data, headers={"Content-Type": "text/plain"})
    assert (await stack.api.finished(task))["text"] == "ok"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"GET /v1/tasks/{NO_TASK}", (404, "task_not_found")),
        (f"GET /v1/tasks/{NO_TASK}/events", (404, "task_not_found")),
        (f"POST /v1/tasks/{NO_TASK}/cancel", (404, "task_not_found")),
        ("DELETE /v1/tasks/undefined", (404, "task_not_found")),
        ("GET /v1/nothing", (404, "not_found")),
        ("PUT /v1/tasks", (405, "method_not_allowed")),
        ("GET /v1/channels/a%0A", (422, "invalid_request")),
        ("GET /v1/channels/c?limit=0", (422, "invalid_request")),
        ("GET /v1/channels/c?limit=101", (422, "invalid_request")),
        ("GET /v1/channels/c?after=1", (422, "invalid_request")),
        ("GET /v1/channels/c/events?msgId=", (422, "invalid_request")),
        ("GET /v1/channels/c/events?format=xml", (422, "invalid_request")),
        ("GET /v1/channels/c/events?lastEventId=x", (400, "invalid_event_id")),
    ],
)
async def test_a_wrong_url_gets_an_error_in_json(stack, call, expected):
    assert await refusal(stack.api, *call.split()) == expected


async def test_a_submit_whose_stream_would_be_refused_leaves_no_task(stack):
    body, headers = {"request": {}, "channel": "refused"}, {"Accept": "text/event-stream"}
    for query in ("format=xml", "lastEventId=x"):
        assert (await refusal(stack.api, "POST", f"/v1/tasks?{query}", body, headers=headers))[1]
    assert (await stack.api.call("GET", "/v1/channels/refused"))[1]["tasks"] == []


@pytest.mark.parametrize("name", ["会话 😀", '%2F?#&+"\\', "{a}:*", "events", "a\N{LINE SEPARATOR}data: x", "é" * 256])
async def test_names_stay_text(stack, name):
    task = await stack.api.submit(stack.upstream.says("hi"), channel=name, msgId=name)
    assert {event["msgId"] for event in await stack.api.events(task)} == {name}
    segment = quote(name, safe="")
    url = URL(f"{stack.api.url}/v1/channels/{segment}/messages/{segment}/cancel", encoded=True)
    (found,) = (await (await stack.session.post(url)).json())["tasks"]
    assert (found["taskId"], found["channel"], found["msgId"]) == (task["taskId"], name, name)


async def test_a_channel_is_listed_in_pages_oldest_first(stack):
    ids = [(await stack.api.submit(stack.upstream.says(), channel="paged"))["taskId"] for _ in range(6)]
    pages, after = [], ""
    while after is not None:
        _, page = await stack.api.call("GET", f"/v1/channels/paged?limit=3&after={after}")
        pages.append([task["taskId"] for task in page["tasks"]])
        after = page["next"]
    assert pages == [ids[:3], ids[3:]]


async def test_a_submit_can_answer_with_its_events(stack):
    body = {"request": stack.upstream.says("a", "b").request, "msgId": "inline"}
    sse = await stack.api.request("POST", "/v1/tasks", {"Accept": "text/event-stream"}, json=body)
    events = await Stream(sse).rest()
    ndjson = await stack.api.request("POST", "/v1/tasks", {"Accept": "application/x-ndjson"}, json=body)
    lines = [json.loads(line) for line in (await ndjson.text()).splitlines()]

    assert sse.headers["X-Task-Id"] == ndjson.headers["X-Task-Id"] == events[0]["taskId"]
    assert (sse.content_type, ndjson.content_type) == ("text/event-stream", "application/x-ndjson")
    assert (text_of(events), text_of(lines), lines[-1]) == ("ab", "ab", events[-1])
    assert types_of(await stack.api.events(events[0], lines[-2]["id"])) == ["done"]


async def test_head_on_an_endless_stream_ends_and_frees_the_connection(stack):
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.gateways[0].port)
    for path, kind in (("/v1/channels/c/events", b"text/event-stream"), ("/healthz", b"application/json")):
        writer.write(f"HEAD {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200 ") and kind in head
    writer.close()


async def test_health(stack):
    assert await stack.api.call("GET", "/healthz") == (200, {"status": "alive"})
    assert await stack.api.call("GET", "/readyz") == (200, {"status": "ready"})
    assert await refusal(stack.api, "GET", "/metrics") == (200, None)


async def test_openapi_lists_every_route_and_describes_real_events(stack):
    _, document = await stack.api.call("GET", "/openapi.json")
    listed = {(method.upper(), path) for path, item in document["paths"].items() for method in item if "/v1/" in path}
    assert listed == {(each.method, each.path.replace(":path", "")) for each in OPERATIONS if "/v1/" in each.path}

    validator = jsonschema_rs.validator_for({"$ref": "#/components/schemas/Event"} | document)
    task = await stack.api.submit(stack.upstream.says("a"))
    for event in await stack.api.events(task) + await stack.api.events(task["eventsUrl"] + "?format=snapshots"):
        validator.validate(event)
    assert not validator.is_valid({"type": "delta", "text": "whose?"})


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error_and_no_reply_that_breaks_its_schema(start):
    """Leaves out the two streams that stay open, since it reads each reply to its end."""
    stack = await start(**KEYED)
    stack.upstream.on_other = lambda call: (call.text("hi"), call.finish())
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", stack.api.url + "/openapi.json"),
        *("--header", f"Authorization: Bearer {KEY}", "--checks", "not_a_server_error,response_schema_conformance"),
        *("--phases", "coverage,fuzzing", "--max-examples", "8", "--seed", "1", "--generation-database", "none"),
        *("--exclude-operation-id", "streamChannel", "--exclude-operation-id", "probeStream"),
        *("--suppress-health-check", "all", "--request-timeout", "60"),
    ]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=stack.folder, env=clean_env(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert stack.upstream.others


@pytest.mark.parametrize("framing", ["length", "chunks"])
@pytest.mark.parametrize("in_one_write", [True, False])
async def test_a_post_that_offers_http2_is_served_over_http1(stack, framing, in_one_write):
    body = json.dumps({"request": stack.upstream.says("served").request}).encode()
    head = b"POST /v1/tasks HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    head += b"HTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    if framing == "length":
        head += b"Content-Length: %d\r\n\r\n" % len(body)
    else:
        head, body = head + b"Transfer-Encoding: chunked\r\n\r\n", b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.gateways[0].port)
    for _ in range(2):  # The connection stays usable.
        writer.write(head + body if in_one_write else head)
        await stack.api.ready()
        writer.write(b"" if in_one_write else body)
        reply = await reader.readuntil(b"\r\n\r\n")
        assert reply.startswith(b"HTTP/1.1 202")
        task = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1])))
        assert (await stack.api.finished(task))["text"] == "served"
    writer.close()


async def test_a_listing_goes_on_after_a_task_that_has_been_deleted(stack):
    tasks = [await stack.api.submit(stack.upstream.says(), channel="thinned") for _ in range(4)]
    _, page = await stack.api.call("GET", "/v1/channels/thinned?limit=2")
    await stack.api.call("DELETE", f"/v1/tasks/{page['next']}")
    _, page = await stack.api.call("GET", f"/v1/channels/thinned?after={page['next']}")
    assert [task["taskId"] for task in page["tasks"]] == [task["taskId"] for task in tasks[2:]]
