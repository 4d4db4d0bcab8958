"""Finds the primary that holds a slot: on a single server, through Sentinel, or in a Cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from tokentee.errors import SettingsError

Address = tuple[str, int]
FAULTS = (RedisError, OSError)
"""What talking to Redis can raise. TimeoutError is an OSError."""
ANSWER_WITHIN = 2


async def ask(connection: AbstractConnection, *command: object) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


class Topology:
    def __init__(self, url: str) -> None:
        try:
            self._parse(url)
            self._new_connection(self._seeds[0], self._options)
        except (ValueError, TypeError, RedisError):
            # The library's message may quote a password.
            raise SettingsError(
                "Invalid setting TOKENTEE_REDIS_URL. Write redis://[user:password@]host:port[/db], rediss://…, "
                "unix:///path or redis+sentinel://host:port,host:port/service, with the password percent-encoded."
            ) from None
        self.is_cluster = False

    def _parse(self, url: str) -> None:
        parts = urlsplit(url)
        scheme, _, mode = parts.scheme.replace("valkey", "redis").partition("+")
        login, at, hosts = parts.netloc.rpartition("@")
        path, self.service = parts.path, None
        if mode == "sentinel":
            self.service, _, path = path.lstrip("/").partition("/")
            path = "/" + path
        if mode not in ("", "sentinel", "cluster") or self.service == "":
            raise ValueError(mode)
        seeds = [urlsplit("//" + host) for host in hosts.split(",")]
        self._seeds = [(seed.hostname or "localhost", seed.port or (26379 if self.service else 6379)) for seed in seeds]
        options: dict[str, Any] = dict(parse_url(f"{scheme}://{login}{at}{path}?{parts.query}"))
        self._class = options.pop("connection_class", Connection)
        sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        # redis-py's own timeout would cut idle subscriptions; link.py watches for silence instead.
        self._options = options | {"socket_timeout": None, "protocol": 2, "socket_read_size": 1 << 20}
        self._seed_options = self._options | sentinel_login | {"db": 0} if self.service else self._options

    def _new_connection(self, address: Address, options: dict[str, Any]) -> AbstractConnection:
        where = {} if "path" in options else {"host": address[0], "port": address[1]}
        connection: AbstractConnection = self._class(**options | where)
        return connection

    @asynccontextmanager
    async def connect(self, address: Address, *, to_seed: bool = False) -> AsyncIterator[AbstractConnection]:
        connection = self._new_connection(address, self._seed_options if to_seed else self._options)
        try:
            async with asyncio.timeout(ANSWER_WITHIN):
                await connection.connect()  # type: ignore[no-untyped-call]
            yield connection
        finally:
            await connection.disconnect(nowait=True)

    async def detect(self) -> None:
        """Learns whether the URL names a Cluster."""
        if not self.service:
            try:
                await self._ask_a_seed("CLUSTER", "SLOTS")
                self.is_cluster = True
            except ResponseError:
                self.is_cluster = False

    async def locate(self, slot: int) -> Address:
        if self.service:
            _, found = await self._ask_a_seed("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
            if not found:
                raise RedisConnectionError(f"Sentinel knows no service named {self.service}")
            return found[0].decode(), int(found[1])
        if not self.is_cluster:
            return self._seeds[0]
        seed, ranges = await self._ask_a_seed("CLUSTER", "SLOTS")
        owner = None
        for first, last, *nodes in ranges:
            addresses = [((node[0] or b"").decode() or seed[0], node[1]) for node in nodes]
            self._seeds += [address for address in addresses if address not in self._seeds]
            if first <= slot <= last:
                owner = addresses[0]
        if owner is None:
            raise RedisConnectionError(f"no node serves slot {slot}")
        return owner

    async def _ask_a_seed(self, *command: str) -> tuple[Address, Any]:
        for seed in (seeds := list(self._seeds)):
            try:
                async with asyncio.timeout(ANSWER_WITHIN), self.connect(seed, to_seed=True) as connection:
                    return seed, await ask(connection, *command)
            except ResponseError:
                raise
            except FAULTS:
                self._seeds.remove(seed)
                self._seeds.append(seed)
                if seed == seeds[-1]:
                    raise
        raise AssertionError("a URL has at least one host")
