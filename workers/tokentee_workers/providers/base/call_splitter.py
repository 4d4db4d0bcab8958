"""Tells apart the pieces of several tool calls. Servers leave out indexes and ids, or repeat them."""

import weakref

from msgspec import Struct

from tokentee.events import ToolCallPiece
from tokentee_workers.providers.base.answer import Answer
from tokentee_workers.providers.base.values import parsed


class _Call(Struct):
    key: int
    given_id: str
    name: str = ""
    pieces: list[str] = []

    def is_followed_by_more(self, arguments: str) -> bool:
        """Whether its own arguments are a whole object, and these begin another."""
        looks_so = self.pieces and self.pieces[-1].rstrip().endswith("}") and arguments.lstrip().startswith("{")
        return bool(looks_so) and type(parsed("".join(self.pieces))) is dict


class CallSplitter:
    """It goes on from the calls that the answer has, whose keys must count from 0."""

    def __init__(self, answer: Answer) -> None:
        # The answer holds this object, and a cycle would keep the whole attempt until a full collection.
        self._answer: Answer = weakref.proxy(answer)
        self._latest: dict[int | str | None, _Call] = {}
        """The latest call with each index and with each id. None has the latest of all."""
        for known in answer.calls.values():
            self._remember(_Call(known.index, known.call_id, known.name, [known.arguments]), known.index, known.call_id)

    def add(
        self, index: int | None, given_id: str, name: str, arguments: str, kind: str | None, *, is_new: bool = False
    ) -> ToolCallPiece | None:
        """Returns the call that the piece belongs to, unless it says nothing."""
        call = self._latest.get(index) if index is not None else self._latest.get(given_id) or self._latest.get(None)
        # Some servers repeat the name on every piece of one call, and some send the whole call again at its end.
        if call and name and call.name:
            if name != call.name or given_id not in ("", call.given_id) or is_new:
                call = None
            elif call.is_followed_by_more(arguments):
                call, arguments = (call, "") if given_id and arguments == "".join(call.pieces) else (None, arguments)
        if not (call or name or given_id or arguments):
            return None
        call = call or _Call(len(self._answer.calls), given_id)
        call.name = call.name or name
        call.pieces += [arguments] if arguments else []
        self._remember(call, index, given_id)
        self._answer.call_tool(call.key, given_id, name, arguments, kind)
        return self._answer.calls[call.key]

    def _remember(self, call: _Call, index: int | None, given_id: str) -> None:
        self._latest |= {None: call, index: call, given_id or None: call}
