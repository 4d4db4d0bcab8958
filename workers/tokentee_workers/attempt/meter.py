"""The usage of a task: what providers have reported of its calls, and an estimate of the rest."""

import math

from msgspec.structs import replace

from tokentee.events import Usage
from tokentee_core.usage import TOKENS_PER_CALL, add_usage, estimate_input, estimate_output
from tokentee_workers.providers.base.answer import Answer
from tokentee_workers.writing.write_buffer import WriteBuffer

REPORT_EVERY = 1 << 12
"""In bytes of the buffer. lua/lib/usage.lua reads up to twice as many past a report."""


class Meter:
    """It keeps a report in Redis, with which a task can be ended without its worker."""

    __slots__ = ("_buffer", "_covered", "_input", "_output", "_reported", "report_at", "spent")

    def __init__(self, buffer: WriteBuffer) -> None:
        self.spent = buffer.claim.earlier_usage
        """By the calls that are over, those of earlier attempts included."""
        self.report_at = 0
        """The size of the buffer at which `report` is due."""
        self._buffer = buffer
        self._reported: Usage | None = None
        self._input, self._output, self._covered = 0, 0.0, 0.0
        """Estimates of the present call, and how much of its output `_reported` accounts for."""

    def begin_call(self, request: bytes, answer: Answer) -> None:
        """The call counts from now, since a cancel could otherwise fall between the request and the report of it."""
        self._input, self._reported = estimate_input(request), None
        self.report(answer)

    def rejoin_call(self, spent_before: Usage | None) -> None:
        """The present call is that of an earlier attempt, whose estimate of it the provider's count will replace."""
        so_far, before = self.spent or Usage(0, 0, 0), spent_before or Usage(0, 0, 0)
        self._input, self._output = (
            so_far.input_tokens - before.input_tokens,
            so_far.output_tokens - before.output_tokens,
        )
        self.spent = spent_before

    def report(self, answer: Answer) -> None:
        answer.has_news, self.report_at = False, self._buffer.size + REPORT_EVERY
        if not answer.finished:  # Otherwise `done` is about to carry it.
            self._buffer.set_report(add_usage(self.spent, self._of_call(answer)), answer.model)

    def end_call(self, answer: Answer, *, reached_model: bool) -> None:
        if answer.usage and (answer.complete or answer.finished):
            self.spent = add_usage(self.spent, answer.usage)
        elif (usage := self._of_call(answer)) and (reached_model or answer.usage or usage.output_tokens):
            self.spent = add_usage(self.spent, usage)

    def _of_call(self, answer: Answer) -> Usage:
        self._output += estimate_output(self._buffer.new_output)
        self._buffer.new_output.clear()
        output, usage = self._output + TOKENS_PER_CALL * len(answer.calls), answer.usage or Usage(0, 0, 0)
        # A provider's first report is about the input, even if some output came in the same read.
        if answer.usage is not self._reported and usage.output_tokens >= output / 2:
            self._covered = output
        self._reported = answer.usage
        more_input, more_output = 0 if answer.usage else self._input, math.ceil(max(0, output - self._covered))
        return replace(
            usage,
            input_tokens=usage.input_tokens + more_input,
            output_tokens=usage.output_tokens + more_output,
            total_tokens=usage.total_tokens + more_input + more_output,
            estimated=bool(more_input or more_output),
        )
