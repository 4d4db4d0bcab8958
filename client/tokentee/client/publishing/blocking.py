"""An answer for code without an event loop. A thread cannot be interrupted, so it stops at its next write."""

import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tokentee.client.publishing.answer import Answer, finish
from tokentee.client.publishing.encoding import Given
from tokentee.client.publishing.outgoing import Outgoing

Run = Callable[[Coroutine[Any, Any, None]], None]
"""Runs a call on the client's thread."""


class BlockingAnswer:
    def __init__(self, outgoing: Outgoing, events_url: str, run: Run) -> None:
        self.task_id, self.events_url = outgoing.task_id, events_url
        self.stopped = threading.Event()
        """It is set as soon as the code is to stop."""
        self._answer = Answer(outgoing, events_url)
        self._run = run
        self._callbacks: deque[Callable[[], object]] = deque()
        outgoing.on_stop = self._stop
        if outgoing.is_stopped:
            self._stop()

    @property
    def status(self) -> str:
        return self._answer.status

    def text(self, text: str) -> None:
        self._run(self._answer.text(text))

    def reasoning(self, text: str) -> None:
        self._run(self._answer.reasoning(text))

    def send(self, event: Given) -> None:
        self._run(self._answer.send(event))

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls it on a thread of its own as soon as the code is to stop. It can close the model's stream."""
        self._callbacks.append(callback)
        if self.stopped.is_set():
            self._stop()

    def _stop(self) -> None:
        self.stopped.set()
        with suppress(IndexError):
            while True:
                threading.Thread(target=self._callbacks.popleft(), daemon=True).start()


@contextmanager
def blocking_answer(outgoing: Outgoing, events_url: str, run: Run) -> Iterator[BlockingAnswer]:
    try:
        yield BlockingAnswer(outgoing, events_url, run)
    except BaseException as raised:
        # Closing a model's stream makes its reader raise, so after a stop any error is put down to that.
        is_stop = outgoing.is_stopped and isinstance(raised, Exception)
        run(finish(outgoing, None if is_stop else raised))
        if not is_stop:
            raise
    else:
        run(finish(outgoing, None))
