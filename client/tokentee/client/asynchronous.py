"""The client. blocking.py runs this same class on a thread."""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from types import NoneType
from typing import Any, Literal, Self, TypedDict, Unpack
from urllib.parse import quote

from tokentee.client.bubbles import Bubble, Bubbles
from tokentee.client.events import Event
from tokentee.client.publishing.answer import Answer, close_source, interruptible, run_to_end
from tokentee.client.publishing.encoding import Given
from tokentee.client.publishing.outgoing import Outgoing
from tokentee.client.publishing.sender import Sender
from tokentee.client.replies import Activity, Page, Summaries, TaskSummary, Token
from tokentee.client.transport import Transport, segment
from tokentee.errors import ApiError
from tokentee.events import Status
from tokentee.message import OnBusy, Task
from tokentee.usage import DailyUsage, Limits, UsageByDay

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT = 40.0
"""More than two of the gateway's heartbeats."""
RETRY_FOR = 60.0
LONGEST_PAGE = 100


class Naming(TypedDict, total=False):
    """What a new task may be given, as in `submit`."""

    msg_id: str | None
    step: int
    channel: str | None
    metadata: Any
    cancel_if_unwatched_for: float | None
    user: str | None
    on_busy: OnBusy | None


class Filters(TypedDict, total=False):
    """What tasks are searched by."""

    status: Status | None
    channel: str | None
    msg_id: str | None
    user: str | None
    upstream: str | None


class AsyncClient:
    """`url` and `api_key` default to TOKENTEE_URL and TOKENTEE_API_KEY.

    `timeout` is the longest that one try of a call may take, and that a stream may go without a heartbeat.
    `retry_for` is how long an outage may last before its error is raised. Both are in seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = TIMEOUT,
        retry_for: float = RETRY_FOR,
    ) -> None:
        url = url or os.environ.get("TOKENTEE_URL", "").strip() or DEFAULT_URL
        api_key = os.environ.get("TOKENTEE_API_KEY", "").strip() if api_key is None else api_key
        self._http = Transport(url, api_key, timeout, retry_for)
        self._sender = Sender(self._http)
        self._runs: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Waits for its runs to finish. Tasks that workers run go on without it."""
        try:
            while self._runs:
                await asyncio.wait(self._runs)
        finally:
            for run in self._runs:
                run.cancel()
            await asyncio.gather(*self._runs, return_exceptions=True)
            await self._sender.close()
            await self._http.close()

    async def submit(
        self,
        request: Mapping[str, Any],
        *,
        msg_id: str | None = None,
        step: int = 0,
        channel: str | None = None,
        upstream: str = "default",
        params: Mapping[str, str] | None = None,
        metadata: Any = None,
        cancel_if_unwatched_for: float | None = None,
        user: str | None = None,
        on_busy: OnBusy | None = None,
    ) -> Task:
        """Starts a task. `request` is the upstream's own request body."""
        return await self._create(
            {"request": dict(request), "upstream": upstream, "params": dict(params or {})},
            msg_id=msg_id,
            step=step,
            channel=channel,
            metadata=metadata,
            cancel_if_unwatched_for=cancel_if_unwatched_for,
            user=user,
            on_busy=on_busy,
        )

    async def open_task(self, *, start_within: float | None = None, **naming: Unpack[Naming]) -> Task:
        """Makes a task for `publish` or `run`, which any process may then call within `start_within` seconds."""
        return await self._create(_given(publish=True, startWithin=start_within), **naming)

    @asynccontextmanager
    async def publish(self, task: Task | str | None = None, **naming: Unpack[Naming]) -> AsyncIterator[Answer]:
        """The block writes a task's events. A cancel interrupts it, and what it raises fails the task."""
        outgoing, events_url = await self._begin(task, naming)
        async with interruptible(outgoing):
            yield Answer(outgoing, events_url)

    async def run(self, source: AsyncIterable[Given], task: Task | None = None, **naming: Unpack[Naming]) -> Task:
        """Publishes the text and events of `source` in the background. A repeated msgId does not run it again."""
        if not isinstance(source, AsyncIterable):
            raise TypeError("run takes an async iterable, such as an async generator that has been called.")
        opened: asyncio.Future[Task] = asyncio.get_running_loop().create_future()
        self._runs.add(run := asyncio.create_task(self._run(source, task, naming, opened)))
        run.add_done_callback(self._runs.discard)
        run.add_done_callback(lambda _: opened.cancel())
        return await asyncio.shield(opened)

    async def _run(
        self, source: AsyncIterable[Given], task: Task | None, naming: Naming, opened: asyncio.Future[Task]
    ) -> None:
        try:
            task = task or await self.open_task(**naming)
            outgoing = await self._sender.begin(task.task_id)
        except Exception as error:
            is_repeat = task and isinstance(error, ApiError) and error.code == "conflict"
            opened.set_result(task) if task and is_repeat else opened.set_exception(error)
            return await close_source(source)
        opened.set_result(task)
        return await run_to_end(outgoing, source)

    async def _begin(self, task: Task | str | None, naming: Naming) -> tuple[Outgoing, str]:
        """Returns the eventsUrl too, if it is known."""
        if task is not None and naming:
            raise TypeError("Give either a task that is open, or the names for a new one.")
        task = await self.open_task(**naming) if task is None else task
        task_id, events_url = (task, "") if isinstance(task, str) else (task.task_id, task.events_url)
        return await self._sender.begin_in_turn(segment(task_id)), events_url

    async def _create(self, fields: dict[str, object], **naming: Unpack[Naming]) -> Task:
        if unknown := naming.keys() - Naming.__annotations__.keys():
            raise TypeError(f"There is no argument named {min(unknown)}.")
        msg_id = naming.get("msg_id")
        body = fields | _given(
            # With a msgId, a submit that is sent again finds the task that it made before.
            msgId=secrets.token_hex(12) if msg_id is None else msg_id,
            step=naming.get("step"),
            channel=naming.get("channel"),
            metadata=naming.get("metadata"),
            cancelIfUnwatchedFor=naming.get("cancel_if_unwatched_for"),
            user=naming.get("user"),
            onBusy=naming.get("on_busy"),
        )
        return await self._http.call("POST", "/v1/tasks", Task, body)

    async def get(self, task: Task | str) -> Task:
        """The task as it is now, with its text so far."""
        return await self._http.call("GET", _task_path(task), Task)

    async def wait(self, task: Task | str, *, timeout: float | None = None) -> Task:
        """The finished task, whatever its status. A TimeoutError leaves it running."""
        async with asyncio.timeout(timeout):
            async for _ in self._task_batches(task, None):
                pass
            return await self.get(task)

    def stream(self, task: Task | str, *, after: str | None = None) -> AsyncGenerator[Event]:
        """A task's events up to `Done`, from the start or after the event with that id."""
        return _flat(self._task_batches(task, after))

    def watch(self, channel: str, *, msg_id: str | None = None, after: str | None = None) -> AsyncGenerator[Event]:
        """The events of a channel's tasks, or of one bubble's, without end."""
        return _flat(self._channel_batches(channel, msg_id, after))

    def bubbles(self, channel: str, *, msg_id: str | None = None) -> AsyncGenerator[Bubble]:
        """The whole state of each bubble in a channel, whenever it changes, without end."""
        return _flat(self._bubble_batches(channel, msg_id))

    async def cancel(self, task: Task | str) -> Task:
        """Stops a task and closes its upstream call. A finished task stays as it is."""
        return await self._http.call("POST", _task_path(task) + "/cancel", Task)

    async def cancel_message(self, channel: str, msg_id: str) -> list[Task]:
        """Stops every step of a bubble, also those submitted in the next ten minutes."""
        path = f"{_channel_path(channel)}/messages/{segment(msg_id)}/cancel"
        return (await self._http.call("POST", path, Page)).tasks

    async def delete(self, task: Task | str) -> None:
        """Cancels a task and erases everything stored about it."""
        await self._http.call("DELETE", _task_path(task), NoneType)

    async def delete_channel(self, channel: str) -> None:
        """Cancels and erases all of a channel's tasks."""
        await self._http.call("DELETE", _channel_path(channel), NoneType)

    async def delete_user(self, user: str) -> None:
        """Cancels and erases all of a user's tasks, and erases their usage."""
        await self._http.call("DELETE", "/v1/users/" + quote(user, safe=""), NoneType)

    async def tasks(self, channel: str) -> list[Task]:
        """All of a channel's tasks, oldest first."""
        found: list[Task] = []
        after = None
        while True:
            page = await self._http.call("GET", _channel_path(channel), Page, query={"after": after})
            found += page.tasks
            if (after := page.next) is None:
                return found

    async def mint_token(
        self,
        *,
        channel: str | None = None,
        task_id: str | None = None,
        scopes: Sequence[Literal["read", "cancel", "submit", "publish"]],
        ttl: int | None = None,
        upstreams: Sequence[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        sub: str | None = None,
        system: str | None = None,
        limits: Limits | None = None,
    ) -> Token:
        """A token for one channel or one task, to hand to a browser or an app."""
        body = _given(channel=channel, taskId=task_id, scopes=scopes, ttl=ttl, upstreams=upstreams, overrides=overrides)
        return await self._http.call("POST", "/v1/tokens", Token, body | _given(sub=sub, system=system, limits=limits))

    async def check(self) -> None:
        """Raises unless the gateway is ready to serve."""
        await self._http.call("GET", "/readyz", dict)

    async def activity(self) -> Activity:
        """The workers and upstreams, and how many of this tenant's tasks are queued and running."""
        return await self._http.call("GET", "/v1/activity", Activity)

    async def recent_tasks(self) -> list[TaskSummary]:
        """This tenant's 50 latest tasks and its 50 latest running ones, newest first."""
        latest, running = await asyncio.gather(self.search(), self.search(status="running"))
        return list({task.task_id: task for task in latest + running}.values())

    async def search(self, *, limit: int | None = 50, **filters: Unpack[Filters]) -> list[TaskSummary]:
        """This tenant's stored tasks that match, newest first. With `limit=None`, all of them."""
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f"There is no argument named {min(unknown)}.")
        query = {name.replace("msg_id", "msgId"): str(value) for name, value in _given(**filters).items()}
        found: list[TaskSummary] = []
        while limit is None or len(found) < limit:
            query["limit"] = str(LONGEST_PAGE if limit is None else min(limit - len(found), LONGEST_PAGE))
            page = await self._http.call("GET", "/v1/tasks", Summaries, query=query)
            found += page.tasks
            if page.next is None:
                break
            query["after"] = page.next
        return found

    async def usage(self, *, user: str | None = None, days: int = 31) -> list[DailyUsage]:
        """Requests and tokens by day and upstream, newest first, of this tenant or of one user."""
        return (await self._http.call("GET", "/v1/usage", UsageByDay, query={"user": user, "days": str(days)})).usage

    # Streams come in batches, so that the blocking client changes threads once a read and not once an event.

    def _task_batches(self, task: Task | str, after: str | None) -> AsyncGenerator[list[Event]]:
        return self._http.batches(_task_path(task) + "/events", after, until_done=True)

    def _channel_batches(self, channel: str, msg_id: str | None, after: str | None) -> AsyncGenerator[list[Event]]:
        return self._http.batches(_channel_path(channel) + "/events", after, until_done=False, query={"msgId": msg_id})

    async def _bubble_batches(self, channel: str, msg_id: str | None) -> AsyncGenerator[list[Bubble]]:
        bubbles = Bubbles()
        async with aclosing(self._channel_batches(channel, msg_id, None)) as batches:
            async for events in batches:
                yield bubbles.apply(events)


async def _flat[T](batches: AsyncGenerator[list[T]]) -> AsyncGenerator[T]:
    async with aclosing(batches):
        async for batch in batches:
            for item in batch:
                yield item


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _task_path(task: Task | str) -> str:
    return "/v1/tasks/" + segment(task if isinstance(task, str) else task.task_id)


def _channel_path(channel: str) -> str:
    return "/v1/channels/" + segment(channel)
