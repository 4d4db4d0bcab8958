"""The manual's settings work in the programs that they are for, and so do its commands that start a server."""

import sys
from pathlib import Path

import pytest

from tests.integration.deploy.compose import Compose
from tests.integration.deploy.serve import welcomed
from tests.support.api import Api
from tests.support.manual import blocks, commands
from tests.support.nginx import nginx_with
from tests.support.processes import ROOT, Process, free_port, need, until

DOCS, GATEWAY, KEY = ROOT / "docs", "127.0.0.1:8000", "k" * 32


async def nginx(stack, gateway):
    (server,) = blocks("nginx", DOCS / "proxies.md")
    return await nginx_with(stack, server.replace(GATEWAY, gateway))


async def caddy(stack, gateway):
    (site,), port = blocks("caddyfile", DOCS / "proxies.md"), free_port()
    site = site.replace("api.example.com", f"http://127.0.0.1:{port}").replace(GATEWAY, gateway)
    (stack.folder / "Caddyfile").write_text("{\nadmin off\ndefault_bind 127.0.0.1\n}\n" + site)
    env = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(stack.folder))
    return await stack.own(Process([need("caddy"), "run"], stack.folder, env, port)).listening()


@pytest.mark.parametrize("start_proxy", [nginx, caddy])
async def test_a_proxy_passes_a_stream_on_as_it_comes(stack, start_proxy):
    proxy, case = await start_proxy(stack, f"127.0.0.1:{stack.gateways[0].port}"), stack.upstream.case()
    api = Api(f"http://127.0.0.1:{proxy.port}", stack.session)
    stream = await api.open(task := await api.submit(case))
    (await case.call()).text("Hello")
    await stream.until_text("Hello")
    assert (await api.cancel(task))["text"] == "Hello"


@pytest.mark.slow
async def test_prometheus_scrapes_both_roles(start):
    stack, port, worker_port = await start(workers=0, metrics_key=KEY), free_port(), free_port()
    await stack.add_worker("--port", worker_port)
    (stack.folder / "key").write_text(KEY)
    (config,) = blocks("yaml", DOCS / "operations.md")
    config = config.replace("/etc/prometheus/tokentee-metrics-key", "key")
    config = config.replace("gateway:8000", f"127.0.0.1:{stack.gateways[0].port}")
    config = config.replace("worker:8000", f"127.0.0.1:{worker_port}")
    (stack.folder / "prometheus.yml").write_text("global: { scrape_interval: 1s }\n" + config)
    flags = [f"--web.listen-address=127.0.0.1:{port}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    await stack.own(Process([need("prometheus"), *flags], stack.folder, port=port)).listening()

    async def has(query):
        async with stack.session.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query}) as reply:
            return reply.ok and (await reply.json())["data"]["result"]

    await until(lambda: has("max by (upstream) (tokentee_queue_depth)"), 60)
    await until(lambda: has("tokentee_running_tasks"), 60)
    assert [result["value"][1] for result in await has("up")] == ["1", "1"]


async def test_the_override_gives_composes_workers_their_file(tmp_path):
    compose = Compose(tmp_path)
    (tmp_path / "docker-compose.override.yml").write_text(*blocks("yaml", DOCS / "deployment.md"))
    (volume,) = (await compose.services())["worker"]["volumes"]
    assert (volume["source"], volume["target"]) == (str(tmp_path / "tokentee.toml"), "/app/tokentee.toml")


async def serve_as_told(stack, lines):
    """Runs the lines in a shell, on loopback and on the stack's Redis. Gives the gateway's address and the output."""
    script = "\n".join(lines).replace("make run", "tokentee serve").replace("0.0.0.0", "127.0.0.1")
    script = f'PATH="{Path(sys.executable).parent}:$PATH"\n{script}'.replace("tokentee serve", "env; tokentee serve")
    env = {"TOKENTEE_PORT": "0", "TOKENTEE_REDIS_URL": stack.redis.url}
    shell = stack.own(Process(["bash", "-ec", script], stack.folder, env))
    return await welcomed(shell), shell.output


async def test_the_tutorials_last_step_calls_a_model_with_the_key(start):
    stack = await start(gateways=0, workers=0)
    block = blocks("console", DOCS / "tutorial.md")[-1].replace("https://api.openai.com/v1", stack.upstream.url)
    url, _ = await serve_as_told(stack, commands(block))
    case = stack.upstream.case()
    await Api(url, stack.session).submit({"messages": case.request["messages"]})
    call = await case.call()
    assert (call.headers["authorization"], call.json["model"]) == ("Bearer sk-...", "gpt-4o-mini")


async def test_a_gateway_started_as_the_guide_says_takes_its_key_and_no_other(start):
    stack = await start(gateways=0, workers=0)
    url, output = await serve_as_told(stack, commands(*blocks("console", DOCS / "backend.md")))
    key = output.partition("TOKENTEE_API_KEYS=acme:")[2].split()[0]
    statuses = [(await Api(url, stack.session, each).call("GET", "/v1/activity"))[0] for each in (key, KEY, None)]
    assert statuses == [200, 401, 401]
