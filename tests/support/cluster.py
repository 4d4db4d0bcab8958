"""A Redis Cluster of real servers."""

import asyncio
from contextlib import ExitStack

from tests.support.processes import until
from tests.support.redis import RedisServer


class Cluster:
    def __init__(self, folder, replicas=False):
        self._folder, self._count, self._exits = folder, 6 if replicas else 3, ExitStack()

    async def __aenter__(self):
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", 2000, "--repl-diskless-sync-delay", 0)
        self.nodes = [RedisServer(self._folder, *options) for _ in range(self._count)]
        with ExitStack() as exits:
            for node in self.nodes:
                exits.callback(node.kill)
            await self._form()
            self._exits = exits.pop_all()
        self.url = self.nodes[0].url
        return self

    async def __aexit__(self, *_):
        self._exits.close()

    async def _form(self):
        for n, node in enumerate(self.nodes):
            await node.listening()
            node.id = command(node, "MYID")
            command(node, "SET-CONFIG-EPOCH", n + 1)
            if n < 3:
                command(node, "ADDSLOTSRANGE", n * 16384 // 3, (n + 1) * 16384 // 3 - 1)
        for node in self.nodes[1:]:
            command(node, "MEET", "127.0.0.1", self.nodes[0].port)
        await until(lambda: all(other.id in command(node, "NODES") for node in self.nodes for other in self.nodes))
        for primary, replica in zip(self.nodes, self.nodes[3:], strict=False):
            command(replica, "REPLICATE", primary.id)
        await until(lambda: all("cluster_state:ok" in command(node, "INFO") for node in self.nodes))
        await until(lambda: all(node.client.info()["master_link_status"] == "up" for node in self.nodes[3:]))
        await until(lambda: all(command(node, "NODES").count("slave") == self._count - 3 for node in self.nodes))

    async def migrate(self, slot, source, target):
        """A key at a time, so that the slot is split for a while."""
        command(target, "SETSLOT", slot, "IMPORTING", source.id)
        command(source, "SETSLOT", slot, "MIGRATING", target.id)
        while keys := command(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
            await asyncio.sleep(0.01)
        for node in (target, source):
            command(node, "SETSLOT", slot, "NODE", target.id)


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)
