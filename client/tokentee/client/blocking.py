"""The client for code without an event loop: an AsyncClient on a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Self, Unpack

from tokentee.client.asynchronous import RETRY_FOR, TIMEOUT, AsyncClient, Naming
from tokentee.client.bubbles import Bubble
from tokentee.client.events import Event
from tokentee.client.publishing.blocking import BlockingAnswer, blocking_answer
from tokentee.message import Task


class _Runner:
    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="tokentee-client", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())
            runner.run(self.client.close())

    def run[T](self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the call must not go on unseen.

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        # The garbage collector may get here on any thread, this runner's included.
        if threading.current_thread() is not self._thread:
            self._thread.join()


def _stop(runners: dict[int, _Runner]) -> None:
    if runner := runners.pop(os.getpid(), None):
        runner.stop()


def _blocking[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        runner = self._runner()
        return runner.run(method(runner.client, *args, **kwargs))

    return call


class Client:
    """AsyncClient's arguments and methods, without `await` and `run`. Threads and forked processes may share one."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = TIMEOUT,
        retry_for: float = RETRY_FOR,
    ) -> None:
        self._new = partial(AsyncClient, url, api_key, timeout=timeout, retry_for=retry_for)
        # By process id: a fork has its parent's sockets but not its thread, and must leave both alone.
        self._runners = {os.getpid(): _Runner(self._new())}
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, _stop, self._runners)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Tasks go on running."""
        self._close()

    submit = _blocking(AsyncClient.submit)
    open_task = _blocking(AsyncClient.open_task)
    get = _blocking(AsyncClient.get)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    cancel_message = _blocking(AsyncClient.cancel_message)
    delete = _blocking(AsyncClient.delete)
    delete_channel = _blocking(AsyncClient.delete_channel)
    delete_user = _blocking(AsyncClient.delete_user)
    tasks = _blocking(AsyncClient.tasks)
    search = _blocking(AsyncClient.search)
    usage = _blocking(AsyncClient.usage)
    mint_token = _blocking(AsyncClient.mint_token)
    check = _blocking(AsyncClient.check)
    activity = _blocking(AsyncClient.activity)
    recent_tasks = _blocking(AsyncClient.recent_tasks)

    @contextmanager
    def publish(self, task: Task | str | None = None, **naming: Unpack[Naming]) -> Iterator[BlockingAnswer]:
        """The block writes a task's events. A cancel ends it at its next write, and what it raises fails the task."""
        runner = self._runner()
        with blocking_answer(*runner.run(runner.client._begin(task, naming)), runner.run) as answer:
            yield answer

    def stream(self, task: Task | str, *, after: str | None = None) -> Generator[Event]:
        """A task's events up to `Done`, from the start or after the event with that id."""
        return self._flat(self._runner().client._task_batches(task, after))

    def watch(self, channel: str, *, msg_id: str | None = None, after: str | None = None) -> Generator[Event]:
        """The events of a channel's tasks, or of one bubble's, without end."""
        return self._flat(self._runner().client._channel_batches(channel, msg_id, after))

    def bubbles(self, channel: str, *, msg_id: str | None = None) -> Generator[Bubble]:
        """The whole state of each bubble in a channel, whenever it changes, without end."""
        return self._flat(self._runner().client._bubble_batches(channel, msg_id))

    def _flat[T](self, batches: AsyncGenerator[list[T]]) -> Generator[T]:
        """When this is closed or dropped, asyncio closes `batches` on its own thread."""

        async def next_batch() -> list[T] | None:
            return await anext(batches, None)

        while (batch := self._runner().run(next_batch())) is not None:
            yield from batch

    def _runner(self) -> _Runner:
        if not self._close.alive:
            raise RuntimeError("This client is closed.")
        if (pid := os.getpid()) not in self._runners:
            with self._lock:
                self._runners[pid] = self._runners.get(pid) or _Runner(self._new())
        return self._runners[pid]
