"""Nothing of an answer is dropped. The samples are model-written."""

from base64 import b64encode

import pytest

from tests.support.providers import calls_of, data, parts, read
from tests.support.samples import SAMPLES, block, block_delta, candidate, chat, dify, lines, response, sse, stop

PNG = "iVBORw0KGgo="
PICTURE = {"mediaType": "image/png", "url": f"data:image/png;base64,{PNG}"}


def items(*output, created=None, **last):
    """A stream of Responses, whose items come without deltas."""
    steps = [
        response(f"output_item.{step}", output_index=index, item=item)
        for index, item in enumerate(output)
        for step in ("added", "done")
    ]
    return sse(response("created", response=created or {}), *steps, response("completed", response=last))


def piece(index=None, call_id=None, name=None, arguments=""):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


def test_sources_beside_every_chunk_come_once_each_in_the_order_that_the_text_counts():
    found = [{"url": "https://b.example", "title": "B", "snippet": "b"}, {"url": "https://a.example", "title": "A"}]
    lists = {"citations": ["https://a.example", "https://b.example", "https://c.example"], "search_results": found}
    task = read("openai", sse(chat(content="One[1]") | lists, chat("stop", content="[2]") | lists))
    assert task["sources"] == [
        {"title": "A", "url": "https://a.example"},
        {"title": "B", "url": "https://b.example", "text": "b"},
        {"url": "https://c.example"},
    ]


SEARCH = {"index": 0, "type": "search", "arguments": '{"q":1}'}
OWN_TOOLS = [
    (
        "openai",
        sse(chat(executed_tools=[SEARCH]), chat("stop", executed_tools=[SEARCH | {"output": "found"}])),
        {"name": "search", "result": "found"},
    ),
    (
        "responses",
        items(
            {"type": "custom_tool_call", "call_id": "x1", "name": "x_keyword_search", "input": '{"q":1}'},
            created={"tools": [{"type": "x_search"}]},
        ),
        {"name": "x_keyword_search", "result": None},
    ),
    (
        "responses",
        items({"type": "mcp_call", "id": "m", "name": "look", "arguments": '{"q":1}', "error": {"message": "down"}}),
        {"name": "look", "error": "down"},
    ),
    (
        "responses",
        items(
            {"type": "tool_search_call", "id": "t", "call_id": None, "execution": "server", "arguments": {"q": 1}},
            {"type": "tool_search_output", "id": "o", "call_id": None, "execution": "server", "tools": ["f"]},
        ),
        {"name": "tool_search", "result": ["f"]},
    ),
    (
        "anthropic",
        sse(
            block(0, type="mcp_tool_use", id="s", name="look", input={"q": 1}),
            block(1, type="mcp_tool_result", tool_use_id="s", is_error=True, content="down"),
        )
        + stop("end_turn"),
        {"name": "look", "error": "down"},
    ),
    (
        "gemini",
        sse(
            candidate({"executableCode": {"q": 1}}),
            candidate({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "42"}}, finishReason="STOP"),
        ),
        {"name": "code_execution", "result": "42"},
    ),
    (
        "dify",
        sse(
            dify("agent_thought", id="t", tool="look", tool_input='{"look": {"q": 1}}'),
            dify("agent_thought", id="t", tool="look", tool_input='{"look": {"q": 1}}', observation='{"look": "it"}'),
            dify("message_end"),
        ),
        {"name": "look", "result": "it"},
    ),
    (
        "sse",
        sse(
            {"type": "tool_run", "callId": "a", "name": "look", "arguments": {"q": 1}},
            {"type": "tool_run", "callId": "a", "result": [1]},
            "[DONE]",
        ),
        {"name": "look", "result": [1]},
    ),
]


@pytest.mark.parametrize(("kind", "stream", "expected"), OWN_TOOLS)
def test_a_tool_that_the_upstream_ran_is_a_run_and_no_call(kind, stream, expected):
    task = read(kind, stream)
    (run,) = parts(task, "tool_run")
    assert run.pop("callId")
    assert (run, task["toolCalls"], task["finishReason"]) == (expected | {"arguments": '{"q":1}'}, [], "stop")


@pytest.mark.parametrize(
    ("kind", "stream", "expected"),
    [
        (
            "responses",
            items({"type": "apply_patch_call", "id": "i", "call_id": "c", "operation": {"path": "a"}}),
            ("apply_patch", '{"operation":{"path":"a"}}', "apply_patch_call"),
        ),
        (
            "responses",
            items({"type": "mcp_approval_request", "id": "c", "name": "pay"}),
            ("mcp_approval_request", '{"name":"pay"}', "mcp_approval_request"),
        ),
        (
            "responses",
            items({"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}),
            ("shell", '{"action":{"commands":["ls"]}}', "shell_call"),
        ),
        (
            "responses",
            items({"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"}),
            ("sql", "SELECT 1", "custom"),
        ),
        (
            "openai",
            sse(
                chat(tool_calls=[{"index": 0, "id": "c", "type": "custom", "custom": {"name": "sql", "input": "SEL"}}]),
                chat("stop", tool_calls=[{"index": 0, "custom": {"input": "ECT 1"}}]),
            ),
            ("sql", "SELECT 1", "custom"),
        ),
    ],
)
def test_whatever_the_caller_must_answer_is_a_call(kind, stream, expected):
    task = read(kind, stream)
    assert task["toolCalls"] == [{"callId": "c", **dict(zip(("name", "arguments", "kind"), expected, strict=True))}]
    assert task["finishReason"] == "tool_calls"


@pytest.mark.parametrize(
    ("kind", "stream"),
    [
        ("responses", items({"type": "image_generation_call", "id": "i", "result": PNG})),
        ("openai", sse(chat("stop", images=[{"type": "image_url", "image_url": {"url": PICTURE["url"]}}]))),
        ("ollama", lines({"image": PNG, "done": True})),
        ("gemini", sse(candidate({"inlineData": {"mimeType": "image/png", "data": PNG}}, finishReason="STOP"))),
        ("dify", sse(dify("message_file", url=PICTURE["url"]), dify("message_end", files=[{"url": PICTURE["url"]}]))),
        ("dify", sse(dify("message_end", files=[{"remote_url": PICTURE["url"], "mime_type": "image/png"}]))),
    ],
)
def test_a_picture_is_one_file(kind, stream):
    assert data(read(kind, stream), "file") == [PICTURE]


def test_pieces_of_audio_are_one_file_and_their_transcript_is_text():
    sounds = [{"data": b64encode(sound).decode(), "transcript": word} for sound, word in ((b"1", "Hi"), (b"23", "!"))]
    task = read("openai", sse(*(chat(audio=sound) for sound in sounds), "[DONE]"))
    assert (task["text"], data(task, "file")) == (
        "Hi!",
        [{"mediaType": "audio/pcm", "url": "data:audio/pcm;base64,MTIz"}],
    )


def test_a_compaction_is_counted_and_can_be_sent_back():
    iterations = [
        {"type": "compaction", "input_tokens": 10, "cache_read_input_tokens": 5000, "output_tokens": 80},
        {"type": "message", "input_tokens": 100, "output_tokens": 8},
    ]
    compaction = sse(
        block(0, type="compaction", content=None),
        block_delta(0, type="compaction_delta", content="In short", encrypted_content="sealed"),
    )
    task = read("anthropic", compaction, stop("end_turn", iterations[1] | {"iterations": iterations}))
    assert task["usage"]["totalTokens"] == 5198
    assert task["providerData"]["content"] == [
        {"type": "compaction", "content": "In short", "encrypted_content": "sealed"}
    ]


def test_a_call_that_is_cut_before_its_arguments_does_not_get_empty_ones():
    assert read("openai", sse(chat("length", tool_calls=[piece(0, "c", "f")])))["toolCalls"][0]["arguments"] == ""


@pytest.mark.parametrize(
    "chunks",
    [
        [[piece(0, "", "f", '{"n":1}')], [piece(0, "", "f", '{"n":2}')]],
        [[piece(0, "", "f", '{"n":1}'), piece(0, "", "f", '{"n":2}')]],
        [[piece(0, "same", "f", '{"n":1}')], [piece(1, "same", "f", '{"n":2}')]],
        [
            [piece(None, "a", "f"), piece(None, "b", "f")],
            [piece(None, "a", "", '{"n":1}'), piece(None, "b", "", '{"n":2}')],
        ],
        [
            [piece(0, "", "f", '{"n":')],
            [piece(0, "", "f", "1}")],
            [piece(1, "", "f", '{"n":')],
            [piece(arguments="2}")],
        ],
        [[piece(0, "a", "f", '{"n":1}')], [piece(0, "a", "f", '{"n":1}')], [piece(0, "b", "f", '{"n":2}')]],
    ],
)
def test_two_calls_are_two_whatever_their_indexes_and_ids(chunks):
    task = read("openai", sse(*(chat(tool_calls=chunk) for chunk in chunks), "[DONE]"))
    assert calls_of(task) == [{"name": "f", "arguments": {"n": n}} for n in (1, 2)]
    assert len({call["callId"] for call in task["toolCalls"] if call["callId"]}) == 2


def test_calls_of_other_kinds_need_no_index_either():
    calls = [{"type": "function_call", "name": "f", "arguments": f'{{"n":{n}}}'} for n in (1, 2)]
    streams = {
        "responses": sse(
            *(response("output_item.done", item=call) for call in calls), response("completed", response={})
        ),
        "anthropic": sse(*(block(0, type="tool_use", id="c", name="f", input={"n": n}) for n in (1, 2)))
        + stop("tool_use"),
        "sse": sse(*(call | {"type": "tool_call"} for call in calls), "[DONE]"),
    }
    for kind, stream in streams.items():
        task = read(kind, stream)
        assert calls_of(task) == [{"name": "f", "arguments": {"n": n}} for n in (1, 2)]
        assert len({call["callId"] for call in task["toolCalls"]}) == 2


CITED = {"url": "https://example.com", "start_index": 2, "end_index": 4}


@pytest.mark.parametrize(
    ("kind", "stream"),
    [
        ("openai", sse(chat("stop", content="é 世界", annotations=[{"url_citation": CITED}]))),
        (
            "responses",
            sse(
                response("output_text.delta", delta="é"),
                response("content_part.added"),
                response("output_text.delta", delta=" 世界"),
                response("output_text.annotation.added", annotation=CITED | {"start_index": 1, "end_index": 3}),
                response("completed", response={}),
            ),
        ),
        (
            "anthropic",
            sse(
                block(0, type="text", text="é "),
                block(1, type="text", text=""),
                block_delta(1, type="citations_delta", citation={"url": CITED["url"]}),
                block_delta(1, type="text_delta", text="世界"),
            )
            + stop("end_turn"),
        ),
        (
            "gemini",
            sse(
                candidate(
                    {"text": "é 世界"},
                    finishReason="STOP",
                    groundingMetadata={
                        "groundingChunks": [{"web": {"uri": CITED["url"]}}],
                        "groundingSupports": [
                            {"segment": {"startIndex": 3, "endIndex": 9}, "groundingChunkIndices": [0]}
                        ],
                    },
                )
            ),
        ),
    ],
)
def test_a_citations_offsets_count_code_points_in_the_whole_text(kind, stream):
    assert read(kind, stream)["sources"] == [{"url": CITED["url"], "start": 2, "end": 4}]


def test_cost_cache_writes_and_the_model_are_kept():
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cache_write_tokens": 5}}
    for cost in ({"cost": 0.25}, {"cost": {"total_cost": 0.25}}, {"cost_in_usd_ticks": 2_500_000_000}):
        task = read("openai", sse(chat(content="a") | {"model": "m-0613"}, {"usage": usage | cost}, "[DONE]"))
        assert (task["model"], task["usage"]["cost"], task["usage"]["cacheWriteInputTokens"]) == ("m-0613", 0.25, 5)


NEW = {"something": ["new"]}


@pytest.mark.parametrize(
    ("kind", "stream"),
    [
        ("openai", sse(chat(novel=NEW))),
        ("openai", sse(*[chat(content="a") | {"novel": NEW}] * 2)),
        ("openai", sse(chat(content=[{"type": "novel", **NEW}]))),
        ("responses", sse({"type": "novel", **NEW})),
        ("responses", sse(response("output_item.done", output_index=0, item={"type": "novel", **NEW}))),
        ("anthropic", sse({"type": "novel", **NEW})),
        ("anthropic", sse(block(0, type="novel", **NEW))),
        ("anthropic", sse(block_delta(2, type="novel", **NEW))),
        ("gemini", sse(candidate({"novel": NEW}))),
        ("gemini", sse(candidate(novel=NEW))),
        ("ollama", lines({"message": {"novel": NEW}})),
        ("dify", sse(dify("novel", inputs="SECRET", **NEW))),
    ],
)
def test_unknown_output_is_kept_as_data(kind, stream):
    task = read(kind, stream, SAMPLES[kind].unfinished, SAMPLES[kind].ending)
    (kept,) = data(task, "novel")
    assert (task["status"], NEW.items() <= kept.items(), "SECRET" in str(task)) == ("completed", True, False)


def test_a_page_can_draw_difys_form():
    form = {
        "form_token": "t",
        "inputs": [{"type": "paragraph"}],
        "expiration_time": 9,
        "resolved_default_values": {"a": 1},
    }
    task = read("dify", sse(dify("human_input_required", data=form), dify("workflow_paused", data={})))
    shown = {"formToken": "t", "inputs": [{"type": "paragraph"}], "expirationTime": 9, "defaultValues": {"a": 1}}
    assert data(task, "human_input_required") == [shown]


def test_replaced_text_leaves_the_other_parts_in_place():
    tool = dify("agent_thought", id="t", tool="look", observation="it")
    stream = sse(dify("message", answer="a"), tool, dify("message", answer="b"), dify("message_replace", answer="c"))
    task = read("dify", stream, sse(dify("message_end")))
    assert ([part["type"] for part in task["parts"]], task["text"]) == (["tool_run", "text"], "c")
