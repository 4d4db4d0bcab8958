"""How a kind goes on from half an answer: it is asked again, with that half as the start of its reply."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from tokentee_workers.providers.base.values import text_in, value_in

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict", "num_predict", "maxOutputTokens")
_OPTION_TABLES = ("options", "generationConfig", "generation_config", "output_config")
_STRUCTURE = re.compile(
    r"format|output_format|grammar|json_schema|guided_\w+|structured_outputs|response_?(json_?)?schema", re.IGNORECASE
)


class Prefill(ABC):
    methods: ClassVar[tuple[str, ...]] = ("prefill",)
    """The values that the setting `continuation` may have."""
    history_field: ClassVar[str] = "messages"
    ends_text: ClassVar[re.Pattern[bytes]]
    """Finds the event in a reply after which a client takes no more text."""

    def fits(self, body: dict[str, Any]) -> bool:
        """Whether the request is a chat that asks for one answer in free text."""
        tables = [body, *(body[name] for name in _OPTION_TABLES if isinstance(body.get(name), dict))]
        options = {name: value for table in tables for name, value in table.items() if value}
        return (
            isinstance(options.get(self.history_field), list)
            and not any(map(_STRUCTURE.fullmatch, options))
            and value_in(options, "response_format", "type") in (None, "text")
            and options.get("responseMimeType", "text/plain") == "text/plain"
            and options.get("n", 1) == options.get("candidateCount", 1) == 1
        )

    def request(self, body: dict[str, Any], text: str, tokens: int, method: str) -> dict[str, Any]:
        """Providers refuse trailing whitespace. The limit on output is lowered by the `tokens` of the text."""
        tables = {name: body[name] for name in _OPTION_TABLES if isinstance(body.get(name), dict)}
        body = _with_lower_limit(body, tokens) | {name: _with_lower_limit(tables[name], tokens) for name in tables}
        return body | {self.history_field: self.with_start(body[self.history_field], text.rstrip())}

    def with_start(self, messages: list[Any], text: str) -> list[Any]:
        """The caller's request may itself end in the start of an answer."""
        if value_in(last := messages[-1], "role") != "assistant" or last.get("tool_calls"):
            return [*messages, {"role": "assistant", "content": text}]
        start = last.get("content")
        content = [*start, {"type": "text", "text": text}] if isinstance(start, list) else text_in(start) + text
        return [*messages[:-1], last | {"content": content}]

    @abstractmethod
    def text_of(self, event: dict[str, Any]) -> str:
        """The piece of the answer's text in one of the upstream's own events."""

    @abstractmethod
    def as_sequel(self, event: dict[str, Any], text: str) -> dict[str, Any] | None:
        """Returns one of a call's first events as part of the earlier reply, with `text` for its own. None drops it."""


def _with_lower_limit(table: dict[str, Any], tokens: int) -> dict[str, Any]:
    limits = {name: table[name] for name in _OUTPUT_LIMITS if type(table.get(name)) is int}
    return table | {name: max(1, limit - tokens) for name, limit in limits.items() if limit > 0}


def first_in(fields: Any, name: str) -> Any:
    items = value_in(fields, name)
    return items[0] if isinstance(items, list) and items else None
