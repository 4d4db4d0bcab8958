import asyncio
import itertools
import random
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack, suppress

import aiohttp

from tests.support.api import Stream, text_of, types_of
from tests.support.processes import until
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer, fail_over, start_replica, start_sentinel
from tests.support.stack import Stack
from tokentee import AsyncClient

LEASE = 2
VIEWERS = 3
PUBLISHED = 0.2
"""The share of tasks that have a publisher and no worker."""
WITH_SIDE_EFFECTS = 0.1
TOML = '[upstreams.agent]\nurl = "ORIGIN"\nrestart = false\n'
PATIENCE = 30
"""A stream that has had no event for this long counts as one that never ends."""
NETWORK = (aiohttp.ClientError, TimeoutError, ValueError)  # A line that was cut is a ValueError.
CRASHES = [
    "cut redis",
    "freeze worker",
    "kill gateway",
    "kill worker",
    "freeze gateway",
    "hurry worker",
    "deploy gateway",
]
DEPLOYS = ["deploy worker", "deploy gateway"]
FAULTS = {"crashes": [*CRASHES, "deploy worker"], "deploys": DEPLOYS, "failovers": ["promote replica", *DEPLOYS * 2]}
"""Only crashes may cost a task anything."""
VIOLATIONS = [
    "calls with side effects made twice",
    "tasks that restarted or failed without a crash",
    "wrong answers",
    "streams that never ended",
    "upstream calls left open",
    "agents left running",
    "streams without exactly one done",
    "tasks broken by another's fault",
]
SIGNALS = {"freeze": signal.SIGSTOP, "kill": signal.SIGKILL, "hurry": signal.SIGINT, "deploy": signal.SIGTERM}
UNDECODABLE = b'"undecodable":true', b'"undecodable":eurt'
"""What a request holds, and what the proxy makes of it on its way to Redis."""
BREAK_LOG = """
if redis.call('HEXISTS', KEYS[1], 'ended') == 0 then
  return redis.call('SET', KEYS[2], 'of another type')
end
"""


class Chaos:
    def __init__(self, stack, redis, proxy, sentinel, seed, patience, faults):
        self.stack, self.redis, self.proxy, self.sentinel = stack, redis, proxy, sentinel
        self.seed, self.patience, self.faults = seed, patience, faults
        self.has_crashes = not {*faults} <= {*FAULTS["failovers"]}
        self.prefix = redis.client.keys("*:leases")[0].removesuffix("leases")
        proxy.rewrite = lambda data: data.replace(*UNDECODABLE)
        self.tally, self.running_agents = Counter(), 0
        self.clients = [AsyncClient(gateway.api.url, "", timeout=3) for gateway in stack.gateways]

    async def cause_faults(self):
        rng = random.Random(self.seed)
        for fault in itertools.cycle(self.faults):
            await asyncio.sleep(rng.uniform(0.3, 1))
            action, role = fault.split()
            if action == "cut":
                self.proxy.refuse()
                await asyncio.sleep(rng.uniform(0, 0.3))
                self.proxy.heal()
            elif action == "promote":
                await fail_over(self.sentinel)
            else:
                await self.disturb(action, rng.choice(self.stack.workers if role == "worker" else self.stack.gateways))
            self.tally[f"fault: {fault}"] += 1

    async def disturb(self, action, process):
        process.signal(SIGNALS[action])
        try:
            await (asyncio.sleep(LEASE * 2.5) if action == "freeze" else process.exited(120))
        finally:
            if action == "freeze":
                process.signal(signal.SIGCONT)
            else:
                process.kill()
                starts = process.output.count(" started")
                process.start()
        if action == "deploy":  # It has to handle signals before the next one may come.
            await until(lambda: process.output.count(" started") > starts, 60)

    async def call(self, rng, method, path, body=None):
        """As a client would: on any gateway, until one answers. None if that is with an error."""
        while True:
            with suppress(*NETWORK):
                async with asyncio.timeout(2):
                    response = await rng.choice(self.stack.gateways).api.request(method, path, json=body)
                    if response.status != 503:
                        return await response.json() if response.ok else None
            await asyncio.sleep(0.1)

    async def view(self, rng, path, events):
        """Reads to `done`, and on a task's stream to the end of the response, in case another follows."""
        while "done" not in types_of(events):
            await asyncio.sleep(rng.random() * 0.3)
            with suppress(*NETWORK):
                headers = {"Last-Event-ID": events[-1]["id"]} if events else {}
                async with await rng.choice(self.stack.gateways).api.request("GET", path, headers) as response:
                    self.tally["resumes"] += bool(events)
                    stream = Stream(response)
                    while response.status == 200 and (event := await stream.next(None)):
                        events.append(event)
                        if "channels" in path and event["type"] == "done":
                            break

    async def task(self, number):
        rng = random.Random(f"{self.seed}/{number}")
        length, cancels = rng.randint(10, 200), rng.random() < 0.1
        damage = rng.choices([None, "undecodable job", "script error"], [94, 3, 3])[0] if self.has_crashes else None
        upstream = "agent" if rng.random() < WITH_SIDE_EFFECTS else "default"
        names = {"channel": f"c{number // 5}", "msgId": f"m{number}"}

        async def words(attempt):
            for n in range(length):
                yield f"{number}.{attempt}.{n}你 "
                await asyncio.sleep(0.04)

        if rng.random() < PUBLISHED and damage != "undecodable job":
            task, said = await self.publish(rng, names, words(1), finishes=not cancels)
        else:
            task, said = await self.submit(rng, names | {"upstream": upstream}, words, damage, finishes=not cancels)
        paths = [task["eventsUrl"]] * (VIEWERS - 1) + [f"/v1/channels/{names['channel']}/events?msgId={names['msgId']}"]
        seen = [[] for _ in paths]
        viewers = [
            asyncio.create_task(self.view(random.Random(rng.random()), *pair)) for pair in zip(paths, seen, strict=True)
        ]
        if damage == "script error":
            await asyncio.sleep(rng.random())
            self.redis.client.eval(BREAK_LOG, 2, *(f"{self.prefix}{key}:{task['taskId']}" for key in ("task", "log")))
        if cancels:
            await asyncio.sleep(rng.random() * 3)
            await self.call(rng, "POST", f"/v1/tasks/{task['taskId']}/cancel")
        count, stuck = -1, viewers
        while stuck and count < (count := sum(map(len, seen))):
            ended, stuck = await asyncio.wait(viewers, timeout=self.patience)
        for viewer in ended:
            viewer.result()
        for viewer in stuck:
            viewer.cancel()
            print("No end of", paths[at := viewers.index(viewer)], "with", damage, "after", *seen[at][-2:])
        self.tally["streams that never ended"] += len(stuck)
        if stored := await self.call(rng, "GET", f"/v1/tasks/{task['taskId']}"):
            self.judge(said(), stored, seen)
            self.count_calls(len(said()), stored)
            if stored["error"] and stored["error"]["code"] in ("internal_error", "state_lost", "publisher_lost"):
                self.tally[f"fault: {damage}" if damage else "tasks broken by another's fault"] += 1
        else:
            self.tally["wrong answers"] += VIEWERS

    async def submit(self, rng, names, words, damage, *, finishes):
        """Returns the task, and a function that lists what each call to the model has said."""

        async def answer(call):
            async for word in words(len(case.calls)):  # Each call says something else, so that a mix of two shows.
                if call.closed.is_set():
                    return
                call.text(word)
            if finishes:
                call.finish()

        case = self.stack.upstream.case(answer)
        request = case.request | {"undecodable": damage == "undecodable job"}
        task = await self.call(rng, "POST", "/v1/tasks", {"request": request, **names})
        return task, lambda: [call.sent_text for call in case.calls]

    async def publish(self, rng, names, words, *, finishes):
        """Like `submit`. Its client knows one gateway, and so has to wait for that one."""
        said = []

        async def agent():
            self.running_agents += 1
            try:
                async for word in words:
                    said.append(word)
                    yield word
                if not finishes:
                    await asyncio.Event().wait()
            finally:
                self.running_agents -= 1

        self.tally["published tasks"] += 1
        task = await rng.choice(self.clients).run(agent(), channel=names["channel"], msg_id=names["msgId"])
        return {"taskId": task.task_id, "eventsUrl": task.events_url}, lambda: ["".join(said)]

    def count_calls(self, calls, task):
        self.tally["tasks with side effects"] += task["upstream"] == "agent"
        self.tally["calls with side effects made twice"] += task["upstream"] == "agent" and calls > 1
        if not self.has_crashes and (calls > 1 or task["attempt"] > 1 or task["error"]):
            self.tally["tasks that restarted or failed without a crash"] += 1
            print("After", calls, "calls:", task)

    def judge(self, said, task, seen):
        self.tally[f"tasks {task['status']}"] += 1
        self.tally["restarts"] += max(task["attempt"] - 1, 0)
        text = task["text"]
        is_true = text in said if task["status"] == "completed" else any(s.startswith(text) for s in [*said, ""])
        for events in seen:
            self.tally["viewers"] += 1
            if dones := [event for event in events if event["type"] == "done"]:
                if not is_true or text_of(events) != text or dones[-1]["status"] != task["status"]:
                    self.tally["wrong answers"] += 1
                    print("The task:", task, "A viewer's last events:", *events[-5:], sep="\n")
                self.tally["streams without exactly one done"] += dones != events[-1:]


async def chaos(folder, tasks, seed, at_once=200, without=None, faults=FAULTS["crashes"], patience=PATIENCE):
    """Returns the counts. `without` is "fencing" or "gap-recovery"."""
    program = [sys.executable, "-m", "tests.faults.chaos.sabotaged", without] if without else None
    async with AsyncExitStack() as exits:
        exits.callback((redis := RedisServer(folder)).kill)
        await redis.listening()
        proxy, sentinel = await exits.enter_async_context(Proxy(redis.port)), None
        if "promote replica" in faults:
            exits.callback((await start_replica(folder, redis)).kill)
            exits.callback((sentinel := await start_sentinel(folder, redis)).kill)
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/chat" if sentinel else proxy.url
        settings = {} if {*faults} <= {*FAULTS["failovers"]} else {"lease": LEASE, "max_attempts": 10}
        async with Stack(folder, 2, 3, TOML, program=program, redis_url=url, **settings) as stack:
            stack.expects_tracebacks = bool(without)
            run, numbers = Chaos(stack, redis, proxy, sentinel, seed, patience, faults), iter(range(tasks))

            async def run_tasks():
                for number in numbers:
                    await run.task(number)

            troubles = asyncio.create_task(run.cause_faults())
            try:
                await asyncio.gather(*(run_tasks() for _ in range(at_once)))
            finally:
                troubles.cancel()
                with suppress(asyncio.CancelledError):
                    await troubles
            proxy.heal()
            with suppress(AssertionError):
                await until(lambda: not (stack.upstream.open_calls or run.running_agents), 10)
            run.tally["upstream calls left open"] = len(stack.upstream.open_calls)
            run.tally["agents left running"] = run.running_agents
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(client.close() for client in run.clients)), 10)
            return run.tally
