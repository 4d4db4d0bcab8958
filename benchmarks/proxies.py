"""The systems that an SDK calls in place of the model: tokentee's pass-through, plain nginx and LiteLLM."""

import json
import os
import shutil

from benchmarks.nchan import NGINX
from benchmarks.systems import KEY, System, TokenteeWithKeys
from tests.support.nginx import Nginx
from tests.support.processes import Process, free_port

LITELLM = shutil.which(os.environ.get("LITELLM", "litellm"))

_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    upstream model {{ server {model}; keepalive 64; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{
            proxy_pass https://model; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }}
    }}
}}
"""


class Proxy(System):
    async def converse(self, script, size, viewers, on_tokens):
        answer = self.model.answer(script)
        request = answer.request(size) | {"stream": True}
        return [await self.viewer(answer, on_tokens=on_tokens).open(self.port, "/v1/chat/completions", request)]


class PassThrough(Proxy, TokenteeWithKeys):
    pass


class NginxProxy(Proxy):
    installed = bool(NGINX)

    async def start(self):
        model = self.model.url.split("/")[2]
        nginx = self.own(Nginx(self.folder, lambda _, port: _NGINX.format(model=model, port=port)))
        self.port = (await nginx.listening()).port


class LiteLlm(Proxy):
    installed = bool(LITELLM)
    key = f"sk-{KEY}"

    async def start(self):
        model = {"model": "openai/*", "api_base": self.model.url, "api_key": "unused"}
        config, self.port = self.folder / "litellm.yaml", free_port()
        config.write_text(json.dumps({"model_list": [{"model_name": "*", "litellm_params": model}]}))
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": self.key}
        command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", self.port]
        await self.own(Process(command, self.folder, env | self.trust, self.port)).listening()
