"""The quirks of each format, and fuzzing. No I/O."""

import json
import random
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.providers import Listener, calls_of, cut_up, read
from tests.support.samples import (
    SAMPLES,
    TEXT,
    block,
    block_delta,
    candidate,
    chat,
    dify,
    lines,
    response,
    sse,
)
from tests.unit.writing import claim
from tokentee.message import Message
from tokentee_core.config.upstream import Upstream
from tokentee_workers.providers import providers
from tokentee_workers.providers.base.look_up import LookUp
from tokentee_workers.writing.write_buffer import WriteBuffer

every_kind = pytest.mark.parametrize("kind", SAMPLES)


@every_kind
def test_no_prefix_is_complete_with_text_missing(kind):
    sample = SAMPLES[kind]
    for end in range(len(sample.whole) - len(sample.ending) + 10):
        assert read(kind, sample.whole[:end])["status"] == "failed"


@every_kind
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_byte_by_byte_with_a_bom_and_no_last_line_end(kind, line_end):
    data = b"\xef\xbb\xbf" + SAMPLES[kind].whole.rstrip().replace(b"\n", line_end)
    task = read(kind, *(bytes([byte]) for byte in data))
    assert (task["status"], task["text"]) == ("completed", TEXT)


@every_kind
def test_surrogates_are_joined_across_events_and_lone_ones_do_no_harm(kind):
    sample = SAMPLES[kind]
    pieces = [sample.text("@").replace(b"@", text) for text in (rb"a\ud83d", rb"\ude00b", rb"c\ud800d\udc00")]
    task = read(kind, *pieces, sample.ending)
    assert (task["status"], task["text"]) == ("completed", "a😀bc\ufffdd\ufffd")


@every_kind
def test_nan_and_unknown_fields_and_events_are_passed_over(kind):
    sample = SAMPLES[kind]
    odd = sample.text("a").replace(b"{", b'{"logprob": NaN, "new": [-Infinity], ', 1)
    unknown = (lines if kind == "ollama" else sse)({"type": "new", "event": "new", "delta": {"x": 1}, "data": 1})
    task = read(kind, odd, unknown, sample.text("b"), sample.ending)
    assert (task["status"], task["text"]) == ("completed", "ab")


@pytest.mark.parametrize("kind", [kind for kind in SAMPLES if kind != "sse"])
def test_a_broken_event_fails_rather_than_leave_a_hole(kind):
    sample = SAMPLES[kind]
    task = read(kind, sample.text("a"), sample.text("b").replace(b'"b"', b'"b'), sample.ending)
    assert (task["text"], task["error"]["code"]) == ("a", "upstream_malformed")


@every_kind
def test_a_page_is_named(kind):
    task = read(kind, b"<!doctype html>\n<title>Sign in</title>\n<p>data: no</p>")
    assert 'an HTML page titled "Sign in"' in task["error"]["message"]


WHOLE_ANSWERS = {
    "openai": {"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]},
    "responses": {"status": "completed", "output": [{"type": "message", "content": [{"text": TEXT}]}]},
    "anthropic": {"content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn"},
    "gemini": [candidate({"text": "Hi "}), candidate({"text": "世界"}, finishReason="STOP")],
    "ollama": {"response": TEXT, "done": True},
    "dify": {"event": "message", "answer": TEXT, "metadata": {}},
}


@pytest.mark.parametrize("kind", WHOLE_ANSWERS)
@pytest.mark.parametrize("indent", [None, 2])
def test_plain_json_is_understood_or_named(kind, indent):
    task = read(kind, json.dumps(WHOLE_ANSWERS[kind], indent=indent).encode())
    assert (task["status"], task["text"], task["finishReason"]) == ("completed", TEXT, "stop")
    assert "boom" in read(kind, json.dumps({"error": {"message": "boom"}}, indent=indent).encode())["error"]["message"]
    assert "plain JSON" in read(kind, b'{\n"hello": 1\n}')["error"]["message"]


def anthropic_ending(reason):
    return sse({"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"})


@pytest.mark.parametrize(
    ("kind", "data", "reason"),
    [
        ("openai", sse(chat("model_length")), "length"),
        ("openai", sse(chat("content_filter"), {"choices": [{"index": 0}]}), "content_filter"),
        ("openai", sse(chat(refusal="No."), chat("stop")), "refusal"),
        ("openai", sse(chat(content="a"), "[DONE]"), "stop"),
        ("openai", sse(chat("null")), None),
        ("openai", sse({"choices": [{"index": 1, "finish_reason": "stop"}]}), None),
        ("openai", sse(chat("insufficient_system_resource"), "[DONE]"), None),
        ("openai", sse(chat("stop") | {"x_groq": {"error": "over capacity"}}), None),
        ("openai", sse({"object": "error", "message": "boom"}, "[DONE]"), None),
        ("openai", b'error: {"message": "boom"}\n\n' + sse("[DONE]"), None),
        (
            "responses",
            sse(response("incomplete", response={"incomplete_details": {"reason": "max_output_tokens"}})),
            "length",
        ),
        ("responses", sse(response("refusal.delta", delta="No."), response("completed", response={})), "refusal"),
        ("responses", sse(response("failed", response={}), "[DONE]"), None),
        ("responses", sse("[DONE]"), None),
        ("anthropic", anthropic_ending("max_tokens"), "length"),
        ("anthropic", anthropic_ending("pause_turn"), "paused"),
        ("anthropic", anthropic_ending("something_new"), None),
        ("anthropic", SAMPLES["anthropic"].unfinished + anthropic_ending("something_new"), "other"),
        ("gemini", sse(candidate(finishReason="SAFETY")), "content_filter"),
        ("gemini", sse(candidate(finishReason="STOP"), candidate({"text": "more"})), None),
        ("gemini", sse(candidate(finishReason="STOP")) + b'data: {"candi', None),
        ("gemini", sse({"promptFeedback": {"blockReason": "SAFETY"}}), None),
        ("ollama", lines({"done": True, "done_reason": "length"}), "length"),
        ("dify", sse(dify("workflow_paused", data={})), "paused"),
        ("dify", sse(dify("workflow_finished", data={"status": "partial-succeeded"})), "stop"),
        ("dify", sse(dify("workflow_finished", data={"status": "stopped"}), dify("message_end")), None),
        ("dify", sse(dify("message_end"), dify("workflow_finished", data={"status": "failed"})), "stop"),
        (
            "dify",
            sse(
                dify("node_started", data={}), dify("message_end"), dify("workflow_finished", data={"status": "failed"})
            ),
            None,
        ),
        ("sse", b"event: done\ndata: bye\n\n", "stop"),
        ("sse", lines({"type": "done", "finishReason": "length"}), "length"),
        ("sse", lines({"type": "done", "usage": 5}), None),
    ],
)
def test_endings(kind, data, reason):
    task = read(kind, data)
    assert (task["status"], task["finishReason"]) == ("completed" if reason else "failed", reason)


def test_openai_calls_that_share_an_index_or_have_no_arguments():
    first = {"id": "a", "function": {"name": "one", "arguments": {"x": 1}}, "extra_content": {"sign": "s"}}
    task = read(
        "openai", sse(chat(tool_calls=[first]), chat("stop", tool_calls=[{"id": "b", "function": {"name": "two"}}]))
    )
    assert calls_of(task) == [{"name": "one", "arguments": {"x": 1}}, {"name": "two", "arguments": {}}]
    assert task["providerData"] == {"extraContent": {"a": {"sign": "s"}}}


def test_mistral_thinks_inside_content():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "a"}]
    task = read("openai", sse(chat(content=parts), chat("stop", content="b")))
    assert (task["reasoning"], task["text"]) == ("Hm.", "ab")


def test_anthropic_counts_cached_input_and_keeps_its_own_tools_apart():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100, "output_tokens": 2}
    task = read(
        "anthropic",
        sse(
            {"type": "message_start", "message": {"usage": usage}},
            block(0, type="server_tool_use", id="s1", name="web_search", input={}),
            block_delta(0, type="input_json_delta", partial_json='{"query": "tide"}'),
            block(1, type="web_search_tool_result", tool_use_id="s1", content=[]),
        ),
        anthropic_ending("end_turn"),
    )
    counts = {"inputTokens": 111, "outputTokens": 2, "totalTokens": 113}
    assert task["usage"] == counts | {"cachedInputTokens": 10, "cacheWriteInputTokens": 100}
    assert (task["toolCalls"], task["finishReason"]) == ([], "stop")
    run = {"callId": "s1", "name": "web_search", "arguments": '{"query":"tide"}', "result": []}
    assert task["parts"] == [{"type": "tool_run", **run}]
    assert task["providerData"]["content"][0]["input"] == {"query": "tide"}


def test_gemini_streams_arguments_by_path():
    def piece(path, **value):
        return candidate({"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}})

    task = read(
        "gemini",
        sse(
            candidate({"functionCall": {"name": "trip", "willContinue": True}}),
            piece("$.stops[0].city", stringValue="Os"),
            piece("$.stops[0].city", stringValue="lo"),
            piece("$.stops[1]['in days']", numberValue=2),
            candidate({"functionCall": {}}, finishReason="STOP"),
        ),
    )
    assert calls_of(task) == [{"name": "trip", "arguments": {"stops": [{"city": "Oslo"}, {"in days": 2}]}}]


def test_a_dify_agent_that_repeats_its_answer_is_not_doubled():
    pieces = [dify("agent_message", answer=text) for text in ("a", "b")]
    assert read("dify", sse(*pieces, dify("message", answer="ab"), dify("message_end")))["text"] == "ab"


def test_dify_progress_shows_names_and_status_only():
    node = {"node_id": "n", "title": "Ask", "status": "succeeded"}
    hidden = dict.fromkeys(("inputs", "process_data", "outputs", "error", "extras"), "SECRET")
    finished = dify("workflow_finished", data={"status": "succeeded", "outputs": {"a": 1}, "total_tokens": 9})
    task = read("dify", sse(dify("node_finished", data=node | hidden), finished))
    assert task["data"][0] == {"name": "node_finished", "data": {"nodeId": "n", "title": "Ask", "status": "succeeded"}}
    assert (task["providerData"]["outputs"], task["usage"]["totalTokens"]) == ({"a": 1}, 9)
    assert "SECRET" not in str(task)


@pytest.mark.parametrize(
    ("options", "data", "text", "names"),
    [
        ({"text_path": "content"}, lines({"content": "a"}, {"content": 5}, {"type": "step"}), "a", ["message", "step"]),
        ({"text_path": "$.out[0].text"}, sse({"out": [{"text": "a"}]}, {"out": []}), "a", ["message"]),
        (
            {"text_event": "token", "text_path": "t"},
            b'event: token\ndata: {"t":"a"}\n\n' + sse({"t": "b"}),
            "a",
            ["message"],
        ),
        ({"text_event": "token", "text_path": "t"}, lines({"type": "token", "t": "a"}), "a", []),
        ({"text_event": "message"}, b'data: 1\n\ndata:  "a"\n\nevent: log\ndata: b\n\n', '1 "a"', ["log"]),
        (
            {},
            sse({"type": "delta", "text": 5}, {"type": "start"}, {"type": "source"}),
            "",
            ["delta", "start", "source"],
        ),
        (
            {},
            sse({"type": "delta", "text": "a"}, {"type": "snapshot", "text": "b"}, {"type": "data", "name": "n"}),
            "b",
            ["n"],
        ),
    ],
)
def test_a_users_own_stream(options, data, text, names):
    task = read("sse", data, ends_with_body=True, **options)
    assert (task["status"], task["text"], [datum["name"] for datum in task["data"]]) == ("completed", text, names)
    assert read("sse", data, **options)["error"]["code"] == "upstream_cut"


JUNK = [None, True, -1, 2**70, 1e999, "", "x", "\ud800", [], [None], [[]], {}, {"type": 1}, [{"a": {}}]]


def damage(value, rng):
    """Replaces or drops some of the values in a document."""
    if rng.random() < 0.03:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: damage(item, rng) for key, item in value.items() if rng.random() > 0.02}
    return [damage(item, rng) for item in value] if isinstance(value, list) else value


def ends_cleanly(kind, pieces):
    """`read` raises for any exception but a Failure, and for an event that cannot be stored and read back."""
    task = read(kind, *pieces, limit=4096)
    return (task["status"] == "failed") == (task["error"] is not None)


@every_kind
def test_events_of_the_wrong_shape_end_cleanly(kind):
    rng, frame = random.Random(kind), lines if kind == "ollama" else sse
    found = [line.removeprefix(b"data: ") for line in SAMPLES[kind].whole.splitlines()]
    payloads = [json.loads(line) for line in found if line.startswith(b"{")]
    for _ in range(500):
        damaged = b"".join(
            frame("@").replace(b'"@"', b"@").replace(b"@", json.dumps(damage(p, rng)).encode()) for p in payloads
        )
        assert ends_cleanly(kind, cut_up(damaged, rng, 2))


FRAGMENTS = [
    b"data: ",
    b"event: error",
    b"\n",
    b"\n\n",
    b"\r",
    b"{",
    b"}",
    b"[" * 2000,
    b'"',
    b"<",
    b"[DONE]",
    b"error:",
]


@settings(max_examples=300)
@given(st.sampled_from(list(SAMPLES)), st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8), max_size=20))
def test_any_bytes_end_cleanly(kind, pieces):
    assert ends_cleanly(kind, pieces)


@every_kind
def test_a_provider_is_freed_without_the_garbage_collector(kind):
    provider = providers()[kind](Upstream(kind=kind), 1 << 20, Listener())
    provider.feed(SAMPLES[kind].rich + SAMPLES[kind].whole)
    provider.end(orderly=True)
    provider.close()
    left = weakref.ref(provider)
    del provider
    assert left() is None


def test_calls_that_take_turns_in_one_read_give_one_event_each():
    provider = providers()["openai"](Upstream(), 1 << 20, Listener())
    pieces = [{"index": n % 2, "id": f"id-{n % 2}", "function": {"arguments": str(n)}} for n in range(6)]
    provider.feed(sse(*(chat(tool_calls=[piece]) for piece in pieces)))
    assert [(event.call_id, event.arguments) for event in provider.events] == [("id-0", "024"), ("id-1", "135")]


@given(st.lists(st.sampled_from(["text", "text", "reasoning", "other", "comment", "empty"]), max_size=6))
def test_events_that_are_read_at_once_give_what_they_give_one_by_one(kinds):
    other_choice = {"choices": [{"index": 1, "delta": {"content": "no"}}]}
    events = {
        "text": sse(chat(content="a\n\ndata: é")),
        "reasoning": sse(chat(reasoning="r", content="b")),
        "other": sse(other_choice),
        "comment": b": ping\n" + sse(chat(content="c")),
        "empty": sse(chat(content="")),
    }
    first, middle, last = sse(chat(content="Hi")), b"".join(events[kind] for kind in kinds), sse(chat("stop"))
    assert read("openai", first, middle, last) == read("openai", *(bytes([byte]) for byte in first + middle + last))


@pytest.mark.parametrize(
    ("usage", "expected"),
    [({"prompt_tokens": 7, "total_tokens": 7}, (7, 0)), ({"input_tokens": 7, "output_tokens": 3}, (7, 3))],
)
def test_a_look_up_is_billed_by_the_end_of_its_reply(usage, expected):
    look_up = LookUp(Upstream(), 1 << 20, Listener())
    for piece in cut_up(json.dumps({"data": [0.5] * 5000, "usage": usage}).encode(), random.Random(1), 50):
        look_up.feed(piece)
    look_up.end(orderly=True)
    assert (look_up.usage.input_tokens, look_up.usage.output_tokens) == expected


def test_snapshots_cost_no_fold_from_the_start(monkeypatch):
    def folds_for(count):
        folds, buffer = [], WriteBuffer(claim(), lambda _: None, 1 << 26)
        monkeypatch.setattr(Message, "apply", lambda message, event: folds.append(apply(message, event)))
        listener = Listener()
        listener.message = buffer.message
        provider = providers()["sse"](Upstream(kind="sse"), 1 << 20, listener)
        for number in range(count):
            kind = b"delta" if number % 10 else b"snapshot"
            provider.feed(b'data: {"type": "%b", "text": "x"}\n\n' % kind)
            buffer.add(provider.events)
            provider.events = []
        return len(folds)

    apply = Message.apply
    assert 200 < folds_for(2000) <= 2200
    assert 2000 < folds_for(20_000) <= 22_000
