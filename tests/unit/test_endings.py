"""A bad ending does not pass for a good one, and a refusal is named for its cause. The samples are model-written."""

import json

import pytest

from tests.support.providers import data, read
from tests.support.samples import SAMPLES, candidate, chat, lines, response, sse, stop
from tokentee_workers.failure import from_status


@pytest.mark.parametrize(
    ("kind", "stream", "reason"),
    [
        ("anthropic", stop("refusal", stop_details={"type": "refusal", "explanation": "Because."}), "refusal"),
        ("gemini", sse(candidate(finishReason="SAFETY", finishMessage="Because.")), "content_filter"),
    ],
)
def test_a_refusal_comes_with_its_cause_and_releases_no_call(kind, stream, reason):
    task = read(kind, SAMPLES[kind].rich, stream)
    assert (task["finishReason"], data(task, "stop_details")[0]["explanation"], task["toolCalls"]) == (
        reason,
        "Because.",
        [],
    )


BAD_ENDINGS = [
    *(("anthropic", reason, stop(reason)) for reason in ("schema_enforcement_failed", "server_timeout")),
    *(
        ("gemini", reason, sse(candidate(finishReason=reason)))
        for reason in ("MALFORMED_FUNCTION_CALL", "MISSING_THOUGHT_SIGNATURE", "CONTINUATION")
    ),
]
UNKNOWN_ENDINGS = [
    ("anthropic", "novel", stop("novel")),
    ("gemini", "novel", sse(candidate(finishReason="novel"))),
    ("openai", "novel", sse(chat("novel"), "[DONE]")),
    ("ollama", "novel", lines({"done": True, "done_reason": "novel"})),
    ("responses", "novel", sse(response("incomplete", response={"incomplete_details": {"reason": "novel"}}))),
]


@pytest.mark.parametrize(("kind", "reason", "ending"), BAD_ENDINGS + UNKNOWN_ENDINGS)
def test_a_bad_or_unknown_ending_is_no_success_and_releases_no_call(kind, reason, ending):
    sample = SAMPLES[kind]
    with_call, empty = read(kind, sample.rich, sample.unfinished, ending), read(kind, ending)
    for task in (with_call, empty):
        assert (task["error"]["code"], task["error"]["upstreamCode"]) == ("upstream_incomplete", reason)
    assert (with_call["text"], with_call["toolCalls"]) == ("Hi 世界", [])
    assert [call["name"] for call in data(with_call, "withdrawn_tool_call")] == ["tide"]
    assert read(kind, sample.unfinished, ending)["finishReason"] == ("other" if reason == "novel" else None)


def by_the(period):
    return [{"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProject"}]}, {"retryDelay": "3s"}]


@pytest.mark.parametrize(
    ("status", "error", "is_quota"),
    [
        (429, {"code": "rate_limit_error", "type": "invalid_request_error"}, False),
        (
            429,
            {"code": "insufficient_quota", "message": "Allocated quota exceeded, please increase your limit."},
            False,
        ),
        (429, {"code": "insufficient_quota", "message": "See https://example.com/error-code#token-limit"}, False),
        (429, {"status": "RESOURCE_EXHAUSTED", "details": by_the("Minute")}, False),
        (429, {"status": "RESOURCE_EXHAUSTED", "details": by_the("Day")}, True),
        (429, {"code": "insufficient_quota", "message": "You exceeded your current quota."}, True),
        (429, {"code": "insufficient_quota", "message": "Free allocated quota exceeded."}, True),
        (429, {"code": "project_spend_limit_exceeded"}, True),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, True),
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low."}, True),
    ],
)
def test_a_rate_limit_is_told_from_a_used_up_plan(status, error, is_quota):
    failure = from_status(status, {}, json.dumps({"error": error}))
    assert (failure.code, failure.transient) == (
        ("upstream_quota", False) if is_quota else ("upstream_rate_limited", True)
    )
