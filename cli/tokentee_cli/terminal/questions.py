"""Reads a question from the command line, and words it in each kind of upstream's own request."""

import sys
from typing import Any, NamedTuple

import msgspec

ANTHROPIC_MAX_TOKENS = 4096
"""Anthropic refuses a request without a limit."""


class Question(NamedTuple):
    prompt: str | None
    """None if `fields` is the whole request."""
    system: str | None
    fields: dict[str, Any]
    params: dict[str, str]


def read_question(
    words: list[str], model: str | None, system: str | None, request: str | None, params: list[str]
) -> Question:
    try:
        fields = {} if request is None else msgspec.json.decode(request, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ValueError(f"--request must be a JSON object: {error}") from None
    if not all("=" in param for param in params):
        raise ValueError("--param must look like NAME=VALUE.")
    if not words and request is None and not sys.stdin.isatty():
        words = ["-"]
    prompt = " ".join(sys.stdin.buffer.read().decode(errors="replace") if word == "-" else word for word in words)
    if not prompt.strip() and (words or system or request is None):
        raise ValueError('There is no prompt. Try: tokentee ask "Why is the sky blue?"')
    named = dict(param.split("=", 1) for param in params)
    return Question(prompt or None, system, fields | ({"model": model} if model else {}), named)


def request_for(kind: str, question: Question) -> dict[str, Any]:
    if question.prompt is None:
        return question.fields
    worded = _worded(kind, question.prompt, question.system)
    return {name: value for name, value in worded.items() if value is not None} | question.fields


def _worded(kind: str, prompt: str, system: str | None) -> dict[str, Any]:
    user = {"role": "user", "content": prompt}
    match kind:
        case "openai" | "ollama":
            return {"messages": [{"role": "system", "content": system}, user] if system else [user]}
        case "responses":
            return {"input": prompt, "instructions": system}
        case "anthropic":
            return {"messages": [user], "system": system, "max_tokens": ANTHROPIC_MAX_TOKENS}
        case "gemini":
            instruction = {"parts": [{"text": system}]} if system else None
            return {"contents": [{"role": "user", "parts": [{"text": prompt}]}], "systemInstruction": instruction}
        case "dify" if system:
            raise ValueError("A Dify app has its own system prompt. Leave out --system.")
        case "dify":
            return {"query": prompt, "inputs": {}, "user": "tokentee-ask"}
    raise ValueError(f"An upstream of kind {kind} has its own request format. Give --request in place of a prompt.")
