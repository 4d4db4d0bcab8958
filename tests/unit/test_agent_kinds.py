"""What native viewers get of the kinds `ai-sdk` and `ag-ui`. The streams are model-written."""

import pytest

from tests.support.providers import read
from tests.support.samples import sse

FINISH, FINISHED = {"type": "finish", "finishReason": "stop"}, {"type": "RUN_FINISHED"}


def chunk(kind, **fields):
    return {"type": kind, **fields}


def called(call_id, **fields):
    return chunk("tool-input-available", toolCallId=call_id, toolName="f", input={"a": 1}, **fields)


def ag_called(call_id):
    pieces = [chunk("TOOL_CALL_ARGS", toolCallId=call_id, delta=piece) for piece in ('{"a"', ":1}")]
    return [
        chunk("TOOL_CALL_START", toolCallId=call_id, toolCallName="f"),
        *pieces,
        chunk("TOOL_CALL_END", toolCallId=call_id),
    ]


def tool(kind, call_id, **outcome):
    return {"type": kind, "callId": call_id, "name": "f", "arguments": '{"a":1}', **outcome}


def data(name, value):
    return {"type": "data", "name": name, "data": value}


def test_the_ai_sdks_parts_are_kept_in_order():
    metadata = {"totalUsage": {"inputTokens": 7, "outputTokens": 2}, "model": "m"}
    task = read(
        "ai-sdk",
        sse(
            chunk("start"),
            chunk("reasoning-delta", id="r", delta="hm"),
            *map(called, ("ran", "broke", "yours")),
            called("theirs", providerExecuted=True),
            chunk("tool-output-available", toolCallId="ran", output=None),
            chunk("tool-output-error", toolCallId="broke", errorText="no"),
            chunk("text-delta", id="t", delta="Hi"),
            chunk("source-url", sourceId="s", url="https://a.example"),
            chunk("file", url="data:image/png;base64,AA", mediaType="image/png"),
            chunk("data-weather", data={"sun": True}),
            FINISH | {"messageMetadata": metadata},
        ),
    )
    assert task["parts"] == [
        {"type": "reasoning", "text": "hm"},
        tool("tool_run", "ran", result=None),
        tool("tool_run", "broke", error="no"),
        tool("tool_call", "yours"),
        tool("tool_run", "theirs"),
        {"type": "text", "text": "Hi"},
        {"type": "source", "url": "https://a.example"},
        data("file", {"mediaType": "image/png", "url": "data:image/png;base64,AA"}),
        data("weather", {"sun": True}),
        data("metadata", metadata),
    ]
    assert (task["finishReason"], task["usage"]["totalTokens"], task["model"]) == ("tool_calls", 9, "m")


def test_ag_uis_events_are_kept_in_order_and_a_subagent_does_not_garble_the_text():
    aside = {"messageId": "s", "delta": "aside", "subagentRunId": "sub"}
    task = read(
        "ag-ui",
        sse(
            chunk("RUN_STARTED", input={"messages": ["private"]}),
            chunk("TEXT_MESSAGE_CHUNK", messageId="u", role="user", delta="question"),
            chunk("REASONING_MESSAGE_CONTENT", messageId="r", delta="hm"),
            *ag_called("ran"),
            chunk("TOOL_CALL_RESULT", toolCallId="ran", content='{"ok": 1}'),
            chunk("TEXT_MESSAGE_CHUNK", messageId="m", delta="H"),
            chunk("TEXT_MESSAGE_CHUNK", delta="i"),
            chunk("TEXT_MESSAGE_CONTENT", **aside),
            chunk("STATE_DELTA", delta=[{"op": "add"}], rawEvent="private"),
            chunk("RAW", event="private"),
            chunk("CUSTOM", name="mine", value=1),
            chunk("TOOL_CALL_CHUNK", toolCallId="yours", toolCallName="f", delta='{"a"'),
            chunk("TOOL_CALL_CHUNK", delta=":1}"),
            FINISHED | {"usage": [{"inputTokens": 3, "outputTokens": 1, "model": "m"}] * 2},
        ).replace(b"\n", b"\r\n"),
    )
    assert task["parts"] == [
        {"type": "reasoning", "text": "hm"},
        tool("tool_run", "ran", result={"ok": 1}),
        {"type": "text", "text": "Hi"},
        data("text_message_content", aside),
        data("state_delta", {"delta": [{"op": "add"}]}),
        data("mine", 1),
        tool("tool_call", "yours"),
    ]
    assert (task["finishReason"], task["usage"]["totalTokens"], task["model"]) == ("tool_calls", 8, "m")


@pytest.mark.parametrize(
    ("kind", "events"),
    [
        ("ai-sdk", [called("c"), chunk("tool-approval-request", approvalId="a", toolCallId="c"), FINISH]),
        (
            "ag-ui",
            [
                *ag_called("c"),
                FINISHED | {"outcome": {"type": "interrupt", "interrupts": [{"id": "a", "toolCallId": "c"}]}},
            ],
        ),
    ],
)
def test_a_tool_that_awaits_approval_pauses_the_task_and_is_no_call(kind, events):
    task = read(kind, sse(*events))
    asked = {"id": "a", "callId": "c", "name": "f", "arguments": '{"a":1}'}
    assert (task["finishReason"], task["parts"]) == ("paused", [tool("tool_run", "c"), data("approval", asked)])


@pytest.mark.parametrize(
    ("kind", "last", "code"),
    [
        ("ai-sdk", chunk("finish-step"), "upstream_cut"),
        ("ai-sdk", chunk("error", errorText="boom"), "upstream_error"),
        ("ai-sdk", chunk("abort"), "upstream_error"),
        ("ai-sdk", chunk("text-delta"), "upstream_malformed"),
        ("ag-ui", chunk("TEXT_MESSAGE_END"), "upstream_cut"),
        ("ag-ui", chunk("RUN_ERROR", message="boom"), "upstream_error"),
        ("ag-ui", FINISHED | {"outcome": {"type": "cancelled"}}, "upstream_error"),
    ],
)
def test_an_answer_that_does_not_finish_fails_and_releases_no_call(kind, last, code):
    task = read(kind, sse(*([called("c")] if kind == "ai-sdk" else ag_called("c")), last))
    assert (task["error"]["code"], task["toolCalls"]) == (code, [])
