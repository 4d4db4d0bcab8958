"""Finds the primary that holds a slot: on a single server, through Sentinel, or in a Cluster."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from tokentee_core.errors import SettingsError
from tokentee_core.store.connection.gate import Gate

Address = tuple[str, int]
FAULTS = (RedisError, OSError)
"""What talking to Redis can raise. TimeoutError is an OSError."""
ANSWER_WITHIN = 2
CONNECTS_AT_ONCE = 5


async def ask(connection: AbstractConnection, *command: object) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


class _NamedSslConnection(SSLConnection):
    """Checks the certificate against `server_name`, whatever address it connects to."""

    server_name = ""

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self.server_name}


class Topology:
    def __init__(self, url: str) -> None:
        self.is_cluster = False
        self._connecting: defaultdict[Address, Gate] = defaultdict(partial(Gate, CONNECTS_AT_ONCE))
        self.loading_scripts: defaultdict[Address, Gate] = defaultdict(partial(Gate, 1))
        self._asking_for_slots: asyncio.Task[tuple[Address, Any]] | None = None
        try:
            self._parse(url)
            self._new_connection(self._seeds[0])
        except ValueError, TypeError, RedisError:
            # The library's message may quote a password.
            raise SettingsError(
                "Invalid setting TOKENTEE_REDIS_URL. Write redis://[user:password@]host:port[/db], rediss://…, "
                "unix:///path or redis+sentinel://host:port,host:port/service, with the password percent-encoded."
            ) from None

    def _parse(self, url: str) -> None:
        parts = urlsplit(url)
        scheme, _, mode = parts.scheme.replace("valkey", "redis").partition("+")
        login, at, hosts = parts.netloc.rpartition("@")
        self.is_sentinel, self._service, path = mode == "sentinel", "", parts.path
        if self.is_sentinel:
            self._service, _, path = path.lstrip("/").partition("/")
            path = "/" + path
        if mode not in ("", "sentinel", "cluster") or (self.is_sentinel and not self._service):
            raise ValueError(mode)
        seeds = [urlsplit("//" + host) for host in hosts.split(",")]
        self._seeds = [
            (seed.hostname or "localhost", seed.port or (26379 if self._service else 6379)) for seed in seeds
        ]
        self._named_host = self._seeds[0][0]
        self._certified_as_named: set[Address] = set()
        options: dict[str, Any] = dict(parse_url(f"{scheme}://{login}{at}{path}?{parts.query}"))
        self._class = options.pop("connection_class", Connection)
        sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        # redis-py's own timeout would cut idle subscriptions, so link.py watches for silence instead.
        self._options: dict[str, Any] = options | {"socket_timeout": None, "protocol": 2, "socket_read_size": 1 << 20}
        # redis-py ignores an error in reply to its CLIENT SETINFO, and so the message of a Redis in protected mode.
        self._options["driver_info"] = None
        self._sentinel = self._new_sentinel(options | sentinel_login) if self.is_sentinel else None

    def _new_sentinel(self, options: dict[str, Any]) -> Sentinel:
        options |= {"db": 0, "protocol": 2, "ssl": self._class is SSLConnection, "retry": Retry(NoBackoff(), 0)}
        options |= {"socket_timeout": ANSWER_WITHIN, "socket_connect_timeout": ANSWER_WITHIN}
        return Sentinel(self._seeds, sentinel_kwargs=options)

    def _new_connection(self, address: Address) -> AbstractConnection:
        where: dict[str, Any] = {} if "path" in self._options else {"host": address[0], "port": address[1]}
        if address in self._certified_as_named:
            named = _NamedSslConnection(**self._options | where)
            named.server_name = self._named_host
            return named
        connection: AbstractConnection = self._class(**self._options | where)
        return connection

    async def close(self) -> None:
        if self._asking_for_slots:
            self._asking_for_slots.cancel()
        for client in self._sentinel.sentinels if self._sentinel else ():
            await client.aclose()

    @asynccontextmanager
    async def connect(self, address: Address) -> AsyncIterator[AbstractConnection]:
        connection = None
        try:
            async with self._connecting[address].turn(), asyncio.timeout(ANSWER_WITHIN):
                connection = self._new_connection(address)
                await connection.connect()  # type: ignore[no-untyped-call]
            yield connection
        except RedisConnectionError as error:
            # Azure's nodes give their addresses, while their certificate has only the name that is in the URL.
            if self.is_cluster and isinstance(error.__cause__ or error.__context__, ssl.SSLCertVerificationError):
                if isinstance(connection, _NamedSslConnection):
                    self._certified_as_named.discard(address)
                else:
                    self._certified_as_named.add(address)
            raise
        finally:
            if connection:
                await connection.disconnect(nowait=True)

    async def detect(self) -> None:
        """Learns whether the URL names a Cluster."""
        if not self.is_sentinel:
            try:
                await self._cluster_slots()
                self.is_cluster = True
            except ResponseError as error:
                if str(error).startswith("DENIED"):
                    raise
                self.is_cluster = False

    async def locate(self, slot: int) -> Address:
        if self._sentinel:
            primary: Address = await self._sentinel.discover_master(self._service)
            return primary
        if not self.is_cluster:
            return self._seeds[0]
        if not self._asking_for_slots or self._asking_for_slots.done():
            self._asking_for_slots = asyncio.create_task(self._cluster_slots())
        seed, ranges = await asyncio.shield(self._asking_for_slots)
        owner = None
        for first, last, *nodes in ranges:
            addresses = [((node[0] or b"").decode() or seed[0], node[1]) for node in nodes]
            self._seeds += [address for address in addresses if address not in self._seeds]
            if first <= slot <= last:
                owner = addresses[0]
        if owner is None:
            raise RedisConnectionError(f"no node serves slot {slot}")
        return owner

    async def is_failing_over(self, primary: Address | None) -> bool:
        """Whether any Sentinel is replacing this primary, or has. A Cluster stops a primary's writes by itself."""
        asking = [client.sentinel_masters() for client in (self._sentinel.sentinels if self._sentinel else ())]
        answers = await asyncio.gather(*asking, return_exceptions=True)
        states = [answer[self._service] for answer in answers if isinstance(answer, dict) and self._service in answer]
        return any(
            "failover_in_progress" in state["flags"] or (state["ip"], state["port"]) != primary for state in states
        )

    async def _cluster_slots(self) -> tuple[Address, Any]:
        """Asks the first node that answers.

        RedisCluster cannot serve here: it goes on with a stale slot map until one of its own commands is redirected,
        and ours do not pass through it.
        """
        for seed in (seeds := list(self._seeds)):
            try:
                async with self.connect(seed) as connection, asyncio.timeout(ANSWER_WITHIN):
                    return seed, await ask(connection, "CLUSTER", "SLOTS")
            except ResponseError:
                raise
            except FAULTS:
                self._seeds.remove(seed)
                self._seeds.append(seed)
                if seed == seeds[-1]:
                    raise
        raise AssertionError("a URL has at least one host")
