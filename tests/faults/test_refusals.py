"""A Redis that withholds something, as managed services do. Either tokentee does without, or it says why, once."""

import asyncio

import pytest

from tests.faults.test_workers import finish_second_call, half_answered
from tests.support.api import Api
from tests.support.certificates import Certificate
from tests.support.processes import free_port, need, until
from tests.support.redis import RedisServer
from tokentee_core.store.connection.topology import FAULTS, Topology, ask

PROTECTED = b"-DENIED Redis is running in protected mode because protected mode is enabled and no password is set\r\n"


async def test_it_works_where_scripts_may_not_ask_the_time(start):
    stack = await start(gateways=0, workers=0, lease=2)
    stack.redis.client.execute_command("ACL", "SETUSER", "default", "-time", "-config", "-keys", "-client")
    await asyncio.gather(stack.add_gateway(), stack.add_worker())
    case, _, stream = await half_answered(stack)
    await stack.add_worker()
    stack.workers[0].kill()
    await finish_second_call(case, stream)


async def assert_says_once(stack, redis_url, advice, tries):
    port = free_port()
    gateway = await stack.run("gateway", "--port", port, port=port, redis_url=redis_url).listening()
    api = Api(f"http://127.0.0.1:{port}", stack.session)
    await until(lambda: advice in gateway.output)
    before = tries()
    await until(lambda: tries() > before + 3)
    status, reply = await api.call("GET", "/readyz")
    assert (status, advice in reply["error"]["message"]) == (503, True)
    assert gateway.output.count(advice) == 1


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--user", "default", "on", "nopass", "~*", "&*", "+@all", "-@scripting"], "its ACL refuses this user"),
        (["--user", "default", "on", "nopass", "~other:*", "&*", "+@all"], "its ACL refuses this user"),
        (["--user", "default", "on", "nopass", "~*", "resetchannels", "+@all"], "its ACL refuses this user"),
        (["--rename-command", "SSUBSCRIBE", ""], "it lacks a command"),
    ],
)
async def test_a_refused_command_is_explained(start, tmp_path, options, advice):
    stack = await start(gateways=0, workers=0)
    redis = await stack.own(RedisServer(tmp_path, *options)).listening()
    await assert_says_once(stack, redis.url, advice, lambda: redis.client.info()["total_error_replies"])


async def test_protected_mode_is_explained(start):
    """Redis protects itself only from other hosts, so a stand-in sends its words."""
    stack, connections = await start(gateways=0, workers=0), []

    async def deny(reader, writer):
        connections.append(writer)
        writer.write(PROTECTED)
        writer.close()

    async with await asyncio.start_server(deny, "127.0.0.1", port := free_port()):
        await assert_says_once(stack, f"redis://127.0.0.1:{port}", "it is in protected mode", lambda: len(connections))


async def test_an_untrusted_certificate_is_explained(start, tmp_path):
    stack, certificate, port = await start(gateways=0, workers=0), Certificate(tmp_path), free_port()
    options = ["--tls-port", port, *certificate.redis_options]
    redis = await stack.own(RedisServer(tmp_path, *options, program=need("redis-server"))).listening()
    url = f"rediss://127.0.0.1:{port}"
    await assert_says_once(stack, url, "its certificate is not trusted", lambda: redis.output.count("Error accepting"))


async def cluster_that_gives_addresses(stack):
    """Its certificate names only the host that is in the URL, which is returned."""
    certificate, port = Certificate(stack.folder, "DNS:localhost"), free_port()
    options = ["--tls-port", port, *certificate.redis_options, "--cluster-enabled", "yes", "--tls-cluster", "yes"]
    options += ["--cluster-announce-ip", "127.0.0.1"]
    redis = await stack.own(RedisServer(stack.folder, *options, program=need("redis-server"))).listening()
    redis.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    stack.tls_redis = redis
    return f"rediss://localhost:{port}?ssl_ca_certs={certificate.path}"


async def test_links_that_fail_on_a_certificate_together_all_try_the_host_name_next(start):
    topology = Topology(await cluster_that_gives_addresses(await start(gateways=0, workers=0)))
    await topology.detect()
    address = await topology.locate(0)

    async def ping():
        async with topology.connect(address) as connection:
            return await ask(connection, "PING")

    assert all(isinstance(fault, FAULTS) for fault in await asyncio.gather(ping(), ping(), return_exceptions=True))
    assert await asyncio.gather(ping(), ping()) == [b"PONG"] * 2


async def test_a_cluster_whose_certificate_names_the_host_while_its_nodes_give_addresses(start):
    stack = await start(gateways=0, workers=0)
    stack.settings["redis_url"] = await cluster_that_gives_addresses(stack)
    await asyncio.gather(stack.add_gateway(), stack.add_worker())
    assert (await stack.api.finished(await stack.api.submit(stack.upstream.says("verified"))))["text"] == "verified"
    # Each process has 80 links. It takes few more handshakes than that, or a busy machine would never finish them.
    assert stack.tls_redis.client.info()["total_connections_received"] < 2 * 120
