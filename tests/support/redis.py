import tempfile
from contextlib import suppress
from pathlib import Path

import redis

from tests.support.processes import Process, free_port, until
from tokentee_cli.private_redis import server_program


class RedisServer(Process):
    def __init__(self, folder, *options, program=None, config=None, env=None):
        folder, port = tempfile.mkdtemp(dir=folder), free_port()
        first = [program or server_program(), *([config] if config else [])]
        super().__init__([*first, "--bind", "127.0.0.1", "--port", port, "--save", "", *options], folder, env, port)
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)

    def is_primary(self):
        with suppress(redis.ConnectionError):  # A Sentinel closes a server's connections as it promotes it.
            return self.client.info()["role"] == "master"


async def start_replica(folder, primary):
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = RedisServer(folder, "--replicaof", "127.0.0.1", primary.port, "--repl-diskless-sync-delay", 0)
    await replica.listening()
    await until(lambda: replica.client.info()["master_link_status"] == "up")
    return replica


async def fail_over(sentinel, service="chat"):
    """A planned failover, once the Sentinel has a replica to promote."""

    def is_accepted():
        with suppress(redis.ResponseError):
            return sentinel.client.execute_command("SENTINEL", "FAILOVER", service)

    await until(lambda: has_replica(sentinel, service), 60)
    before = sentinel.client.sentinel_master(service)["port"]
    await until(is_accepted, 60)
    await until(lambda: sentinel.client.sentinel_master(service)["port"] != before, 60)


def has_replica(sentinel, service="chat"):
    return any(found["master-link-status"] == "ok" for found in sentinel.client.sentinel_slaves(service))


async def start_sentinel(folder, primary, service="chat"):
    config = Path(tempfile.mkdtemp(dir=folder), "sentinel.conf")
    config.write_text(
        f"sentinel monitor {service} 127.0.0.1 {primary.port} 1\nsentinel down-after-milliseconds {service} 1500\n"
    )
    return await RedisServer(folder, "--sentinel", config=config).listening()
