"""A plain client of the HTTP API, which shares no code with the product."""

import asyncio
import json

import aiohttp


def text_of(events, task_id=None):
    """Promise 1's fold: append on delta, replace on snapshot."""
    pieces = []
    for event in events:
        if task_id in (None, event["taskId"]):
            if event["type"] == "delta":
                pieces.append(event["text"])
            elif event["type"] == "snapshot":
                pieces = [event["text"]]
    return "".join(pieces)


def types_of(events):
    return [event["type"] for event in events]


class Stream:
    """An open SSE response. Each event gets its `id` as a field."""

    def __init__(self, response):
        self.response, self.events, self.comments = response, [], 0
        self._id = None

    async def next(self, seconds=30):
        """None at the end of the stream."""
        async with asyncio.timeout(seconds):
            while line := await self.response.content.readline(max_line_length=1 << 27):
                if line.startswith(b"id: "):
                    self._id = line[4:].strip().decode()
                elif line.startswith(b"data: "):
                    self.events.append(json.loads(line[6:]) | {"id": self._id})
                    return self.events[-1]
                self.comments += line.startswith(b":")
        return None

    async def until(self, wanted, seconds=30):
        """Reads up to an event of that type, or one for which that function is true."""
        while event := await self.next(seconds):
            if event["type"] == wanted or (callable(wanted) and wanted(event)):
                return event
        raise AssertionError(f"the stream ended with {self.events[-3:]}")

    async def until_text(self, text):
        await self.until(lambda _: self.text == text)

    async def rest(self, seconds=30):
        """Reads to the end, and returns all events."""
        while await self.next(seconds):
            pass
        return self.events

    @property
    def text(self):
        return text_of(self.events)

    def close(self):
        self.response.close()


class Api:
    def __init__(self, url, session, key=None):
        self.url, self.session = url, session
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def using(self, key):
        return Api(self.url, self.session, key)

    async def request(self, method, path, headers=None, **options):
        """The response, with its body unread."""
        return await self.session.request(method, self.url + path, headers=self.headers | (headers or {}), **options)

    async def call(self, method, path, body=None, **options):
        """The status and the JSON."""
        response = await self.request(method, path, json=body, **options)
        return response.status, json.loads(await response.read() or "null")

    async def submit(self, case, **fields):
        status, task = await self.call("POST", "/v1/tasks", {"request": getattr(case, "request", case), **fields})
        assert status in (200, 202), task
        return task

    async def open_task(self, **fields):
        status, task = await self.call("POST", "/v1/tasks", {"publish": True, **fields})
        assert status in (200, 202), task
        return task

    async def publish(self, task, batch, events, **query):
        """The status and the JSON."""
        return await self.call("POST", f"/v1/tasks/{task['taskId']}/events", events, params={"batch": batch, **query})

    async def get(self, task):
        status, found = await self.call("GET", f"/v1/tasks/{task['taskId']}")
        assert status == 200, found
        return found

    async def cancel(self, task):
        status, found = await self.call("POST", f"/v1/tasks/{task['taskId']}/cancel")
        assert status == 200, found
        return found

    async def open(self, what, last_id=None):
        """`what` is a task or a path."""
        path = what if isinstance(what, str) else f"/v1/tasks/{what['taskId']}/events"
        response = await self.request("GET", path, {} if last_id is None else {"Last-Event-ID": last_id})
        assert response.status == 200, (response.status, await response.text())
        return Stream(response)

    async def events(self, what, last_id=None):
        return await (await self.open(what, last_id)).rest()

    async def finished(self, task):
        await self.events(task)
        return await self.get(task)

    async def ready(self):
        try:
            return (await self.call("GET", "/readyz"))[0] == 200
        except aiohttp.ClientError:
            return False


def new_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=None))
