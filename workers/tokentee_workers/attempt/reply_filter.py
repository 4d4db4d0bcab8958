"""Takes out of an upstream's own bytes what their caller did not ask for, or must not learn, and adds a missing id."""

import json
from collections.abc import Callable, Collection
from typing import Any

from tokentee_workers.attempt.reply_events import data_of, encoded_like, split_events, with_data
from tokentee_workers.providers.base.provider import Provider
from tokentee_workers.upstream.caller import Changes

_ERROR_SIGNS = (b'"error"', b'"detail"')
_QUOTES_THE_REQUEST = ("input", "ctx", "body", "request")
"""The fields in which servers built on pydantic repeat what they refuse."""


def _is_error(value: Any) -> bool:
    return type(value) is dict and bool(value.get("error") or value.get("type") == "error")


class ReplyFilter:
    """`hidden` has the request fields that the operator set and that this caller must not learn.

    `hide` removes their values from text. An event that needs no change keeps its bytes.
    """

    def __init__(
        self,
        kind: type[Provider],
        changes: Changes,
        hidden: Collection[str],
        hide: Callable[[str], str],
        *,
        drops_echo: bool,
    ) -> None:
        self._kind = kind
        self._hidden = hidden
        self._hide = hide
        self._drops_echo = drops_echo and bool(kind.echo_signs)
        self._drops_usage, self._message_id = changes
        self.signs = (kind.usage_signs if self._drops_usage else ()) + (kind.echo_signs if drops_echo else ())
        """Bytes without any of these need no filtering."""
        self.signs += kind.naming_signs + (_ERROR_SIGNS if hidden else ())

    def events(self, data: bytes, *, are_lines: bool) -> bytes:
        return b"".join(map(self._event, split_events(data, are_lines=are_lines)))

    def document(self, data: bytes, *, is_error: bool) -> bytes:
        """For a reply that is not streamed."""
        if self._drops_echo or (is_error and self._hidden):
            return self._filtered(data, is_error)
        return self._part(data) if self._hidden and self._kind.generates else data

    def _part(self, data: bytes) -> bytes:
        return self._filtered(data, is_error=False) if any(sign in data for sign in self.signs) else data

    def _filtered(self, data: bytes, is_error: bool) -> bytes:
        try:
            value = json.loads(data)
        except ValueError, RecursionError:
            return self._hide(data.decode(errors="replace")).encode() if self._hidden else data
        if type(value) is dict and self._drops_usage and self._kind.is_only_usage(value):
            return b""
        shown = value
        if type(value) is dict:
            shown = self._kind.with_message_id(value, self._message_id)
            shown = self._kind.without_echo(shown, self._hidden) if self._drops_echo else shown
        if self._hidden and (is_error or _is_error(value)):
            shown = self._without_quotes(shown)
        return data if shown == value else encoded_like(data, shown)

    def _event(self, event: bytes) -> bytes:
        return event if (shown := self._part(data := data_of(event))) == data else with_data(event, shown)

    def _without_quotes(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._without_quotes(item) for name, item in value.items() if name not in _QUOTES_THE_REQUEST}
        if isinstance(value, list):
            return [self._without_quotes(item) for item in value]
        return self._hide(value) if isinstance(value, str) else value
