"""Real traffic, from a folder beside the checkout. Without it there is nothing to run, and the samples stand in."""

import asyncio
import json
import math
import random

import pytest

from tests.integration.upstreams.conftest import answered
from tests.support.processes import ROOT
from tests.support.providers import calls_of, cut_up, read
from tokentee_core.entries import to_json
from tokentee_core.usage import TOKENS_PER_CALL, estimate_output
from tokentee_workers.providers import providers

FOLDER = ROOT.parent / "shared" / "upstreams"
RECORDINGS = sorted(path for path in FOLDER.glob("*recordings/*/*") if path.suffix in (".sse", ".ndjson"))
KINDS = {"openai-chat": "openai", "openai-responses": "responses"}
BEYOND_TEXT = {
    "perplexity-citations": lambda task: (
        len({source["url"] for source in task["sources"]}) == len(task["sources"]) == 7
    ),
    "groq-executed-tools": lambda task: runs_of(task)[0]["result"],
    "xai-x-search": lambda task: (len(runs_of(task)), task["finishReason"]) == (6, "stop"),
    "apply-patch": lambda task: task["toolCalls"][0]["name"] == "apply_patch",
    "mcp-approval": lambda task: task["toolCalls"][0]["callId"].startswith("mcpr_"),
    "image-generation": lambda task: task["data"][-1]["data"]["url"].startswith("data:image/webp;base64,"),
    "compaction": lambda task: task["usage"]["totalTokens"] == 55_468,
    "refusal-details": lambda task: task["data"][0]["data"]["category"] == "cyber",
}


def kind_of(path):
    return KINDS.get(path.parent.name, path.parent.name)


def runs_of(task):
    return [part for part in task["parts"] if part["type"] == "tool_run"]


def check(task, path):
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    # The expected files have Dify's runs as calls, and no call but those of functions and custom tools.
    calls = [call for call in task["toolCalls"] if call.get("kind") in (None, "custom")]
    calls = calls_of({"toolCalls": runs_of(task) if kind_of(path) == "dify" else calls})
    assert {
        "text": task["text"],
        "reasoning": task["reasoning"],
        "tool_calls": calls,
        "outcome": task["status"],
    } == expected
    details = json.loads((FOLDER / "recordings/details.json").read_bytes()).get(f"{path.parent.name}/{path.name}", {})
    if "error" in details:
        assert details["error"] in task["error"]["message"]
    if "citations" in details:
        assert len(task["sources"]) == details["citations"]
    if "refusal" in details:
        assert task["finishReason"] == "refusal"
    if path.stem in BEYOND_TEXT:
        assert BEYOND_TEXT[path.stem](task)


@pytest.mark.parametrize("path", RECORDINGS, ids=[f"{path.parent.name}/{path.stem}" for path in RECORDINGS])
async def test_a_recording_gives_its_result_whole_and_cut_up(kinds, path):
    kind, data = kind_of(path), path.read_bytes()
    rng = random.Random(path.name)
    check(read(kind, *cut_up(data, rng, len(data) // 5)), path)
    for task, _ in await asyncio.gather(answered(kinds, kind, [data]), answered(kinds, kind, cut_up(data, rng, 20))):
        check(task, path)


all_recordings = pytest.mark.parametrize("paths", [RECORDINGS] if RECORDINGS else [], ids=["all"] if RECORDINGS else [])


@all_recordings
def test_what_a_busy_worker_reads_later_has_no_text(paths):
    kinds = set()
    for path in paths:
        kind, data = kind_of(path), path.read_bytes()
        if (pattern := providers()[kind].after_output) and (found := pattern.search(data)):
            early, whole = read(kind, data[: data.rfind(b"\n", 0, found.start()) + 1]), read(kind, data)
            assert (early["text"], early["reasoning"]) == (whole["text"], whole["reasoning"]), path
            kinds.add(kind)
    assert kinds == {kind for kind, provider in providers().items() if provider.after_output}


@all_recordings
def test_the_estimate_is_within_thirty_percent_for_most(paths):
    """With `-s`, it prints the figures."""
    errors = []
    for task in (read(kind_of(path), path.read_bytes()) for path in paths):
        if task["usage"]:
            output = task["text"] + task["reasoning"] + "".join(call["arguments"] for call in task["toolCalls"])
            estimate = math.ceil(estimate_output(to_json(output)[1:-1])) + TOKENS_PER_CALL * len(task["toolCalls"])
            errors.append(abs(estimate / task["usage"]["outputTokens"] - 1))
    within = sum(error <= 0.3 for error in errors)
    print(f"{within} of {len(errors)} are within 30%. The median error is {sorted(errors)[len(errors) // 2]:.0%}.")
    assert within > len(errors) / 2
