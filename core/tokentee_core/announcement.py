"""What workers announce of an upstream. It is all that gateways know of one, and holds nothing secret."""

from typing import Any

import msgspec
from msgspec import Struct, field

from tokentee_core.config.overrides import normalize
from tokentee_core.passthrough import Dialect, Route


def message_roles(*roles: str) -> dict[str, Any]:
    return {role: {"role": role, "content": "$text"} for role in roles}


class ChatTemplate(Struct, frozen=True):
    """How to write a plain chat as one kind's request, for the console, `tokentee ask` and a system prompt.

    A string that starts with $ is a placeholder: $model, $system, $prompt, $messages, $caller, or $providerData.NAME
    for what the upstream last said under that name. A field of `request` with an unknown placeholder is left out.
    """

    request: dict[str, Any] = field(default_factory=lambda: {"model": "$model", "messages": "$messages"})
    roles: dict[str, Any] = field(default_factory=lambda: message_roles("system", "user", "assistant"))
    """One of $messages, by its role. A kind that has no role `system` takes the system prompt as $system."""

    def fields_with(self, placeholder: str) -> dict[str, Any]:
        quoted = f'"{placeholder}"'.encode()
        return {name: value for name, value in self.request.items() if quoted in msgspec.json.encode(value)}

    @property
    def takes_system(self) -> bool:
        return "system" in self.roles or bool(self.fields_with("$system"))


def fill(template: Any, values: dict[str, Any]) -> Any:
    """Raises KeyError for a placeholder that has no value."""
    if isinstance(template, dict):
        return {name: fill(item, values) for name, item in template.items()}
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    return values[template] if isinstance(template, str) and template.startswith("$") else template


class Announcement(Struct):
    """The defaults stand for a field that an earlier release did not store."""

    kind: str | None = None
    params: list[str] = []
    """The placeholders in its URL."""
    model: str | None = None
    """The model that its defaults or overrides name."""
    served: bool = True
    """Whether any worker serves it now."""
    just_left: bool = False
    """Whether a worker stopped serving it in the last minutes, as in a deploy."""
    fingerprint: str = ""
    """Differs between upstreams that lead to different places. It is empty where that is allowed."""
    contested: bool = False
    """Whether a worker stands by because the name leads elsewhere for it."""
    choice_fields: list[str] = []
    """The request fields that ask for several answers, as paths with dots."""
    chat: ChatTemplate = field(default_factory=ChatTemplate)
    routes: list[Route] = []
    dialects: dict[str, Dialect] = {}
    """For the `api` of each route."""
    concurrency: int | None = None
    output_limit: int | None = None
    """The most tokens in an answer, if its overrides say."""

    def answers_asked_for(self, request: dict[str, Any]) -> int:
        counts = (count for path in self.choice_fields for count in _values_at(request, path))
        return max([1, *(count for count in counts if type(count) is int)])

    def asks_for_several_answers(self, request: dict[str, Any]) -> bool:
        return any(count not in (None, 1) for path in self.choice_fields for count in _values_at(request, path))


UNANNOUNCED = Announcement(choice_fields=["n"])
"""Stands for the upstream `default`, which takes tasks before any worker has announced it."""


def _values_at(value: Any, path: str) -> list[Any]:
    found = [value]
    for step in map(normalize, path.split(".")):
        found = [each[name] for each in found if isinstance(each, dict) for name in each if normalize(name) == step]
    return found
