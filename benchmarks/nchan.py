"""A peer: Nchan, the nginx module. It calls no model, so the load publishes each token to it."""

import asyncio
import shutil
from pathlib import Path

from benchmarks.model import TOKENS, Answer
from benchmarks.systems import System
from tests.support.processes import Process, free_port, until
from tests.support.redis import RedisServer

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MODULE = Path("/usr/lib/nginx/modules/ngx_nchan_module.so")

_CONFIG = """
load_module {module};
daemon off;
pid nginx.pid;
worker_processes 1;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    keepalive_requests 100000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    nchan_shared_memory_size 256m;
    {upstream}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        nchan_message_buffer_length 10000;
        location ~ ^/publish/(.+)$ {{ nchan_publisher; nchan_channel_id $1; {use_upstream} }}
        location ~ ^/events/(.+)$ {{ nchan_subscriber eventsource; nchan_channel_id $1; {use_upstream} }}
    }}
}}
"""


def _post(message):
    return f"POST /publish/NAME HTTP/1.1\r\nHost: x\r\nContent-Length: {len(message)}\r\n\r\n{message}".encode()


class _Published(Answer):
    """An answer that goes to Nchan as pipelined POSTs on one connection, which costs it less than a WebSocket."""

    _frames = tuple(_post(f'{{"type":"delta","text":"{token}"}}') for token in TOKENS[:10_000])
    _ending = _post('{"type":"done"}')

    def _write(self, data):
        super()._write(data.replace(b"NAME", self.name.encode()))


class Nchan(System):
    installed = bool(NGINX) and MODULE.exists()
    in_redis = False

    async def start(self):
        self.port, upstream = free_port(), ""
        if self.in_redis:
            redis = await self.own(RedisServer(self.folder)).listening()
            upstream = f"upstream store {{ nchan_redis_server {redis.url}; }}"
        config = self.folder / "nginx.conf"
        use_upstream = "nchan_redis_pass store;" if upstream else ""
        config.write_text(_CONFIG.format(module=MODULE, port=self.port, upstream=upstream, use_upstream=use_upstream))
        command = [NGINX, "-p", self.folder, "-c", config, "-e", "stderr"]
        await self.own(Process(command, self.folder, port=self.port)).listening()
        await until(self._takes_messages)
        if self.in_redis:  # With `nchan_redis_pass` in the wrong block, Nchan silently stores in memory.
            await until(redis.client.dbsize)

    async def _takes_messages(self):
        async with self.session.post(f"http://127.0.0.1:{self.port}/publish/ready", data="?") as response:
            return response.ok

    async def ask(self, script=None, size=0):
        answer = _Published(script)
        answer.path = f"/events/{answer.name}"
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, "127.0.0.1", self.port)
        self.exits.callback(transport.abort)
        answer.attach(transport)
        return answer


class NchanOnRedis(Nchan):
    in_redis = True
