"""Small model-written streams in each format. Each `Sample` says "Hi 世界" and then completes."""

import json
import re
from typing import NamedTuple

TEXT = "Hi 世界"


def sse(*payloads):
    return "".join(
        f"data: {p if isinstance(p, str) else json.dumps(p, ensure_ascii=False)}\n\n" for p in payloads
    ).encode()


def named(stream):
    """Names each event after its `type`, as Anthropic and Responses do."""
    return re.sub(rb'(?m)^(?<!event: error\n)data: \{"type": "([\w.]+)"', rb"event: \1\n\g<0>", stream)


def lines(*payloads):
    return "".join(json.dumps(payload, ensure_ascii=False) + "\n" for payload in payloads).encode()


def chat(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def block_delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


def stop(reason, usage=None, **delta):
    ending = {"type": "message_delta", "delta": {"stop_reason": reason, **delta}, "usage": usage}
    return sse(ending, {"type": "message_stop"})


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


def dify(event, **fields):
    return {"event": event, "task_id": "dify-1", **fields}


def response(kind, **fields):
    return {"type": f"response.{kind}", **fields}


class Sample(NamedTuple):
    """`text` frames a piece of text. `rich` comes before it, and `error` is one in the stream that says "boom"."""

    text: object
    rich: bytes
    ending: bytes
    error: bytes

    @property
    def unfinished(self):
        return self.text("Hi ") + self.text("世界")

    @property
    def whole(self):
        return self.rich + self.unfinished + self.ending


CALL = {"type": "function_call", "call_id": "c1", "name": "tide", "arguments": '{"port":"Oslo"}'}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
SAMPLES = {
    "openai": Sample(
        lambda text: sse(chat(content=text)),
        sse(
            chat(reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "Hm."}]),
            chat(reasoning_details=[{"type": "reasoning.text", "index": 0, "signature": "sealed"}]),
            chat(tool_calls=[{"index": 0, "id": "c1", "function": {"name": "tide", "arguments": '{"port":'}}]),
            chat(tool_calls=[{"index": 0, "id": "", "function": {"arguments": '"Oslo"}'}}]),
            chat(annotations=[{"url_citation": {"title": "Tides", "url": "https://example.com"}}]),
        ),
        sse(chat("stop"), {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5}}, "[DONE]"),
        sse({"error": {"message": "boom", "code": 502}}, "[DONE]"),
    ),
    "responses": Sample(
        lambda text: sse(response("output_text.delta", delta=text)),
        sse(
            response("created", response={"id": "resp_1"}),
            response("reasoning_summary_text.delta", delta="Hm."),
            response("output_item.done", output_index=0, item=THOUGHT),
            {"type": "keepalive"},
            response("output_item.added", output_index=1, item=CALL | {"arguments": ""}),
            response("function_call_arguments.delta", output_index=1, delta=CALL["arguments"]),
            response("output_item.done", output_index=1, item=CALL),
            response("output_text.annotation.added", annotation={"title": "Tides", "url": "https://example.com"}),
        ),
        sse(response("completed", response={"id": "resp_1", "usage": {"input_tokens": 3, "output_tokens": 5}})),
        sse({"type": "error", "code": "server_error", "message": "boom"}),
    ),
    "anthropic": Sample(
        lambda text: sse(block_delta(2, type="text_delta", text=text)),
        sse(
            {"type": "message_start", "message": {"id": "m1", "usage": {"input_tokens": 3, "output_tokens": 1}}},
            block(0, type="thinking", thinking="", signature=""),
            block_delta(0, type="thinking_delta", thinking="Hm."),
            block_delta(0, type="signature_delta", signature="sealed"),
            {"type": "ping"},
            block(1, type="tool_use", id="c1", name="tide", input={}),
            block_delta(1, type="input_json_delta", partial_json='{"port":"Oslo"}'),
            {"type": "content_block_stop", "index": 1},
            block(2, type="text", text=""),
            block_delta(2, type="citations_delta", citation={"title": "Tides", "url": "https://example.com"}),
        ),
        sse(
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
            {"type": "message_stop"},
        ),
        b"event: error\n" + sse({"type": "error", "error": {"type": "overloaded_error", "message": "boom"}}),
    ),
    "gemini": Sample(
        lambda text: sse(candidate({"text": text})),
        sse(
            candidate({"text": "Hm.", "thought": True}) | {"responseId": "r1"},
            candidate(
                {"functionCall": {"name": "tide", "args": {"port": "Oslo"}}, "thoughtSignature": "sealed"},
                groundingMetadata={"groundingChunks": [{"web": {"title": "Tides", "uri": "https://example.com"}}]},
            ),
        ),
        sse(candidate(finishReason="STOP") | {"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 5}}),
        json.dumps({"error": {"code": 500, "message": "boom"}}, indent=2).encode(),
    ),
    "ollama": Sample(
        lambda text: lines({"message": {"role": "assistant", "content": text}, "done": False}),
        lines(
            {"message": {"content": "", "thinking": "Hm."}},
            {"message": {"tool_calls": [{"function": {"name": "tide", "arguments": {"port": "Oslo"}}}]}},
        ),
        lines(
            {
                "message": {"role": "assistant"},
                "done": True,
                "done_reason": "stop",
                "prompt_eval_count": 3,
                "eval_count": 5,
            }
        ),
        lines({"error": "boom"}),
    ),
    "dify": Sample(
        lambda text: sse(dify("message", answer=text)),
        b"event: ping\n\n"
        + sse(
            dify("reasoning_chunk", conversation_id="talk-1", message_id="m1", data={"reasoning": "Hm."}),
            *[dify("agent_thought", id="t1", tool="tide", tool_input='{"tide": {"port": "Oslo"}}')] * 2,
        ),
        sse(
            dify(
                "message_end",
                metadata={
                    "usage": {"prompt_tokens": 3, "completion_tokens": 5},
                    "retriever_resources": [{"document_name": "Tides", "content": "High at noon."}],
                },
            )
        ),
        sse({"event": "error", "status": 400, "code": "completion_request_error", "message": "boom"}),
    ),
    "sse": Sample(
        lambda text: sse({"type": "delta", "text": text}),
        sse(
            {"type": "reasoning", "text": "Hm."},
            {"type": "tool_call", "index": 7, "callId": "c1", "name": "tide", "arguments": '{"port":"Oslo"}'},
            {"type": "source", "title": "Tides", "url": "https://example.com"},
        ),
        sse({"type": "done", "usage": {"inputTokens": 3, "outputTokens": 5}, "providerData": {"run": 1}}),
        sse({"type": "done", "status": "failed", "error": {"message": "boom"}}),
    ),
}
AGENT_SAMPLES = {
    "ai-sdk": Sample(
        lambda text: sse({"type": "text-delta", "id": "t", "delta": text}),
        b"",
        sse({"type": "finish"}, "[DONE]"),
        sse({"type": "error", "errorText": "boom"}),
    ),
    "ag-ui": Sample(
        lambda text: sse({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": text}),
        b"",
        sse({"type": "RUN_FINISHED"}),
        sse({"type": "RUN_ERROR", "message": "boom"}),
    ),
}
"""tests/unit/test_agent_kinds.py has the rest of these two protocols."""
