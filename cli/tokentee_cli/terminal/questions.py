"""Reads a question from the command line, and writes it as a request by the chat template of the upstream's kind."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tokentee_core.announcement import fill
from tokentee_core.config.upstream import Upstream
from tokentee_workers.providers import providers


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


def request_for(kind: str | None, question: Question) -> dict[str, Any]:
    """An upstream that no worker has announced has no kind yet, and is taken to be of the default one."""
    if question.prompt is None:
        return question.fields
    provider = providers().get(kind or Upstream().kind)
    if provider is None or provider.takes_any_request:
        raise ValueError(f"An upstream of kind {kind} has its own request format. Give --request in place of a prompt.")
    template = provider.chat
    if question.system and not template.takes_system:
        raise ValueError(f"An upstream of kind {kind} has its own system prompt. Leave out --system.")
    texts = {"system": question.system, "user": question.prompt}
    messages = [
        fill(template.roles[role], {"$text": text}) for role, text in texts.items() if text and role in template.roles
    ]
    values = {"$system": question.system, "$prompt": question.prompt, "$messages": messages, "$caller": "tokentee-ask"}
    request = {}
    for name, value in template.request.items():
        with suppress(KeyError):
            request[name] = fill(value, {placeholder: given for placeholder, given in values.items() if given})
    return request | question.fields
