"""What the publishing code holds of a task, and how its block ends the task."""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from tokentee.client.publishing.encoding import Given, encode, failure
from tokentee.client.publishing.outgoing import Outgoing
from tokentee.published import Ending

log = logging.getLogger("tokentee.client")

WAIT_WHEN_INTERRUPTED = 2
"""Code that is cancelled or exits waits only this long for its ending to be stored."""


class Stopped(Exception):
    """The task has ended, so the code that writes to it is to stop. Its `publish` block catches this."""


class Answer:
    def __init__(self, outgoing: Outgoing, events_url: str) -> None:
        self.task_id = outgoing.task_id
        self.events_url = events_url
        """It is empty if only the task's id was given."""
        self._outgoing = outgoing

    @property
    def status(self) -> str:
        """As last heard from the gateway. After the block it is final."""
        return self._outgoing.status

    async def text(self, text: str) -> None:
        await self._add_text(b"delta", text)

    async def reasoning(self, text: str) -> None:
        await self._add_text(b"reasoning", text)

    async def send(self, event: Given) -> None:
        """Raises ValueError for an event that is not valid, which changes nothing."""
        if isinstance(event, str):
            return await self._add_text(b"delta", event)
        data, is_ending = encode(event)
        await self._room()
        return self._outgoing.add(data, is_ending=is_ending)

    async def _add_text(self, type_: bytes, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"Expected text, and got {type(text).__name__}.")
        await self._room()
        self._outgoing.add_text(type_, str(text))

    async def _room(self) -> None:
        outgoing = self._outgoing
        if not outgoing.has_room.is_set():
            await outgoing.has_room.wait()
        if outgoing.is_stopped:
            raise Stopped
        if outgoing.has_ending:
            raise ValueError("Nothing may follow done.")


def _cause(raised: BaseException) -> str:
    """Viewers get only its type and any model's status, since its text may hold a key or a prompt."""
    status = getattr(raised, "status_code", None)
    return f"The publisher's code raised {type(raised).__name__}{f' ({status})' if type(status) is int else ''}."


async def finish(outgoing: Outgoing, raised: BaseException | None) -> None:
    """Ends the task as its block has ended. Raises ApiError if it has failed for another cause than `raised`."""
    if not (outgoing.has_ending or outgoing.is_over.is_set()):
        outgoing.add(failure("publisher_error", _cause(raised)) if raised else encode(Ending())[0], is_ending=True)
    with suppress(TimeoutError):
        async with asyncio.timeout(None if isinstance(raised, Exception | None) else WAIT_WHEN_INTERRUPTED):
            await outgoing.is_over.wait()
    if outgoing.error and not raised:
        raise outgoing.error


@asynccontextmanager
async def interruptible(outgoing: Outgoing) -> AsyncIterator[None]:
    """Cancels the block if the task is stopped, as `asyncio.timeout` does at its deadline, and then ends the task."""
    host = asyncio.current_task()
    assert host
    earlier_cancels, is_inside, has_cancelled = host.cancelling(), True, False

    def interrupt() -> None:
        nonlocal has_cancelled
        has_cancelled = is_inside and host.cancel()

    outgoing.on_stop = interrupt
    if outgoing.is_stopped:
        asyncio.get_running_loop().call_soon(interrupt)
    raised = None
    try:
        yield
    except BaseException as error:
        raised = error
    is_inside = False
    is_our_cancel = has_cancelled and host.uncancel() <= earlier_cancels and isinstance(raised, asyncio.CancelledError)
    raised = None if is_our_cancel or (outgoing.is_stopped and isinstance(raised, Stopped)) else raised
    await finish(outgoing, raised)
    if raised:
        raise raised


async def run_to_end(outgoing: Outgoing, source: AsyncIterable[Given]) -> None:
    """Nobody awaits a run, so what it raises is logged."""
    answer = Answer(outgoing, "")
    try:
        async with interruptible(outgoing), AsyncExitStack() as exits:
            exits.push_async_callback(close_source, source)
            await outgoing.has_turn.wait()
            if not outgoing.is_stopped:
                async for item in source:
                    if type(item) is str and outgoing.takes_more:  # Nearly every item is, and this saves three calls.
                        outgoing.add_text(b"delta", item)
                    else:
                        await answer.send(item)
    except Exception:
        log.exception("the run of task %s failed", outgoing.task_id)


async def close_source(source: object) -> None:
    """A generator's `finally` then runs at once. Other iterables may have no way to be closed."""
    if close := getattr(source, "aclose", None):
        await close()
