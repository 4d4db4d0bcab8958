"""Reads the reply to a call that generates no answer, such as one for embeddings. It gives no events."""

import re
from typing import Any

from tokentee.events import Done
from tokentee.usage import usage_of
from tokentee_core.config.upstream import Upstream
from tokentee_workers.providers.base.provider import Provider, RequestParts

_BILLED = re.compile(rb'"(?:prompt_tokens|prompt_eval_count)": ?(\d{1,12})\D')
_BILLED_FOR_COMPACTION = re.compile(rb'"input_tokens": ?(\d{1,12})\D.*"output_tokens": ?(\d{1,12})\D', re.DOTALL)
_END = 1 << 10


class LookUp(Provider):
    generates = False

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        raise TypeError("Only a pass-through makes a look-up.")

    def setup(self) -> None:
        self._end = b""

    def feed(self, data: bytes) -> bool:
        self._end = (self._end + data[-_END:])[-_END:]
        return False

    def read(self, name: str, payload: Any) -> None:
        """`feed` does not parse, since embeddings can be many megabytes."""

    def end(self, orderly: bool) -> Done:
        if billed := _BILLED.search(self._end):
            self.set_usage(usage_of(int(billed[1]), 0))
        elif billed := _BILLED_FOR_COMPACTION.search(self._end):
            self.set_usage(usage_of(int(billed[1]), int(billed[2])))
        self.finished = True
        return Done("completed", "stop")
