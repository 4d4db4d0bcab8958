"""The viewers of one stream that are up to date and share a format: each event is encoded once for all of them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from tokentee_gateway.live.outlet import chunk
from tokentee_gateway.live.reading import Entry, Reading

COHORT = 256

Defer = Callable[[Callable[[], int]], None]
"""Queues a job for a later turn of the loop. The job returns how many writes it made."""


class Member(Protocol):
    cohort: "Cohort | None"

    def dismiss(self, reading: Reading | None) -> None:
        """It is on its own again, at this place; or with None, the stream is complete."""


class Cohort:
    """As many viewers as can be written to without holding up others.

    The cohorts of a crowd take turns, and each gets all that has gathered by its turn in a single write.
    """

    __slots__ = ("audience", "owed", "writers")

    def __init__(self, audience: "Audience") -> None:
        self.audience = audience
        self.writers: dict[Member, Callable[[bytes], object]] = {}
        self.owed: list[bytes] = []

    def write(self, framed: bytes) -> None:
        for write in self.writers.values():
            try:  # noqa: SIM105 - suppress() would double the cost of a write
                write(framed)
            except RuntimeError:
                pass  # uvloop refuses a socket that has just closed. Its viewer is about to hear of that.

    def settle(self) -> int:
        if self.owed:
            owed, self.owed = self.owed, []
            self.write(b"".join(owed))
        return len(self.writers)


class Audience:
    __slots__ = ("_defer", "_ends", "_timer", "cohorts", "quiet_ticks", "reading")

    def __init__(self, reading: Reading, *, ends: bool, defer: Defer) -> None:
        self.reading = reading
        self.cohorts: list[Cohort] = []
        self.quiet_ticks = 0
        self._ends = ends
        self._defer = defer
        self._timer: asyncio.TimerHandle | None = None

    def add(self, member: Member, write: Callable[[bytes], object]) -> None:
        if not self.cohorts or len(self.cohorts[-1].writers) >= COHORT or self.cohorts[-1].owed:
            self.cohorts.append(Cohort(self))
        member.cohort = self.cohorts[-1]
        member.cohort.writers[member] = write

    def absorb(self, other: "Audience") -> None:
        other.flush()
        for cohort in other.cohorts:
            cohort.settle()
            for member, write in cohort.writers.items():
                self.add(member, write)
        other.cohorts = []

    def remove(self, member: Member, cohort: Cohort) -> bytes:
        """Returns what it was still owed."""
        member.cohort = None
        del cohort.writers[member]
        if not cohort.writers:
            self.cohorts.remove(cohort)
        return b"".join(cohort.owed)

    def hear(self, entries: list[Entry]) -> None:
        reading = self.reading
        if data := reading.advance(entries):
            self.send(data)
        if reading.format.pause and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(reading.format.pause, self.flush)
        if self._ends and not reading.open:
            self._defer(partial(self.dismiss, complete=True))  # After every cohort has had its turn.

    def flush(self) -> None:
        self._timer = None
        if data := self.reading.format.flush():
            self.send(data)

    def send(self, data: bytes) -> None:
        self.quiet_ticks = 0
        framed = chunk(data)
        if len(self.cohorts) == 1 and not self.cohorts[0].owed:
            self.cohorts[0].write(framed)
            return
        for cohort in self.cohorts:
            if not cohort.owed:
                self._defer(cohort.settle)
            cohort.owed.append(framed)

    def dismiss(self, *, complete: bool) -> int:
        cohorts, self.cohorts = self.cohorts, []
        for cohort in cohorts:
            cohort.settle()
            for member in cohort.writers:
                member.cohort = None
                member.dismiss(None if complete else self.reading.fork())
            cohort.writers = {}
        return len(cohorts)
