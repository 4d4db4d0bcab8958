"""The systems under test, each as real processes behind one small interface."""

import importlib.util
import signal
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.meters import Meter
from benchmarks.model import Model
from benchmarks.viewer import Viewer
from tests.support.api import new_session
from tests.support.certificates import Certificate
from tests.support.cluster import Cluster
from tests.support.processes import ROOT, TOKENTEE, Process, free_port
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.stack import Stack

KEY = "k" * 32


class System:
    """A subclass has `start`, which sets `port`, and `ask`, which gives an answer whose events are at its `path`."""

    installed = True
    key = None
    uses_https = False
    """Whether its model does."""

    async def __aenter__(self):
        async with AsyncExitStack() as self.exits:
            self.folder = Path(self.exits.enter_context(tempfile.TemporaryDirectory(prefix="tokentee-bench-")))
            certificate = Certificate(self.folder) if self.uses_https else None
            self.trust = {"SSL_CERT_FILE": str(certificate.path)} if certificate else {}
            self.model = await self.exits.enter_async_context(Model(tls=certificate and certificate.server_context))
            self.session = await self.exits.enter_async_context(new_session())
            self.processes = []
            await self.start()
            self.meter = Meter(*self.processes)
            self.exits = self.exits.pop_all()
        return self

    async def __aexit__(self, *_):
        await self.exits.aclose()

    def own(self, process):
        """Counts what it uses as the system's, and kills it at the end."""
        self.processes.append(process)
        self.exits.callback(process.kill)
        return process

    def viewer(self, *answers, on_tokens=None):
        """One that is closed at the end."""
        viewer = Viewer(*answers, key=self.key, on_tokens=on_tokens)
        self.exits.callback(viewer.close)
        return viewer

    async def watch(self, answer, on_tokens=None):
        return await self.viewer(answer, on_tokens=on_tokens).open(self.port, answer.path)

    async def converse(self, script, size, viewers, on_tokens):
        """Asks with a prompt of this size, and returns the answer's viewers."""
        answer = await self.ask(script, size=size)
        return [await self.watch(answer, on_tokens) for _ in range(viewers)]


class Tokentee(System):
    """On default settings, except that a worker may run more tasks. Keyword arguments are those of Stack.

    In `toml`, MODEL stands for the URL of the load's model.
    """

    def __init__(self, **options):
        self._options = {"worker_concurrency": 10_000} | options
        self.key = options.get("key")

    async def start(self):
        options = self._options | {"redis_url": await self._start_redis(), "upstream_url": self.model.url}
        options["upstream_ca_file"] = self.trust.get("SSL_CERT_FILE")
        options["toml"] = options.get("toml", "").replace("MODEL", self.model.url)
        self.stack = await self.exits.enter_async_context(Stack(self.folder, **options))
        self.processes += self.stack.gateways + self.stack.workers
        self.api, self.port = self.stack.api, self.stack.gateways[0].port

    async def _start_redis(self):
        self.redis = await self.own(RedisServer(self.folder)).listening()
        self.redis_servers = [self.redis]
        return self.redis.url

    async def ask(self, script=None, **fields):
        return await self.submit(self.model.answer(script), **fields)

    async def submit(self, answer, size=0, **fields):
        """Returns once the model has the request."""
        answer.task = await self.api.submit(answer.request(size), msgId=answer.name, **fields)
        answer.path = f"/v1/tasks/{answer.task['taskId']}/events"
        await answer.asked
        return answer

    async def submit_and_watch(self, answer, size=0):
        """In one request. The caller closes the viewer."""
        return await Viewer(answer, key=self.key).open(self.port, "/v1/tasks", {"request": answer.request(size)})


class TokenteeWithKeys(Tokentee):
    def __init__(self):
        super().__init__(key=KEY, api_keys=f"acme:{KEY}")


class TokenteeMounted(Tokentee):
    def __init__(self, **options):
        super().__init__(program=[sys.executable, "-m", "benchmarks.mounted"], workers=0, **options)

    async def start(self):
        await super().start()
        self.stack.program = TOKENTEE
        self.processes.append(await self.stack.add_worker())


class TokenteeOnCluster(Tokentee):
    async def _start_redis(self):
        cluster = await self.exits.enter_async_context(Cluster(self.folder))
        self.processes += cluster.nodes
        self.redis_servers = cluster.nodes
        return cluster.url


class TokenteeOnSlowLine(Tokentee):
    """Each connection to Redis carries 16 Mbit/s."""

    async def _start_redis(self):
        await super()._start_redis()
        proxy = await self.exits.enter_async_context(Proxy(self.redis.port))
        proxy.bytes_per_second = 16e6 / 8
        return proxy.url


class TokenteeWithBacklog(Tokentee):
    """The upstream `unserved` has been announced and has no worker, so its tasks stay queued."""

    async def start(self):
        await super().start()
        (self.folder / "tokentee.toml").write_text(f'[upstreams.unserved]\nurl = "{self.model.url}"')
        worker = await self.stack.add_worker(upstream_url=None)
        worker.signal(signal.SIGTERM)
        await worker.exited()


class App(System):
    """A process that calls the model itself. A POST to it gives the path of the answer's events."""

    async def start_app(self, module, *arguments):
        self._app_port = port = free_port()
        command = [sys.executable, "-m", module, port, *arguments, self.model.url]
        return await self.own(Process(command, self.folder, {"PYTHONPATH": str(ROOT)} | self.trust, port)).listening()

    async def ask(self, script=None, size=0):
        answer = self.model.answer(script)
        url = f"http://127.0.0.1:{self._app_port}/{answer.name}"
        async with self.session.post(url, json=answer.request(size), raise_for_status=True) as response:
            answer.path = await response.text()
        await answer.asked
        return answer


class Publisher(App):
    """The app, a gateway with keys, and Redis."""

    key = KEY

    async def start(self):
        stack = Stack(self.folder, workers=0, key=self.key, api_keys=f"acme:{self.key}")
        await self.exits.enter_async_context(stack)
        self.processes += [stack.redis, *stack.gateways]
        self.port = stack.gateways[0].port
        await self.start_app("benchmarks.publisher", stack.api.url, self.key)


class Relay(App):
    installed = importlib.util.find_spec("sse_starlette") is not None

    async def start(self):
        redis = await self.own(RedisServer(self.folder)).listening()
        self.port = (await self.start_app("benchmarks.relay", redis.url)).port
