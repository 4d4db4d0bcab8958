import tempfile
from pathlib import Path

from tests.support.processes import ROOT, Process, free_port, need

# One process, so that under root there is no unprivileged worker that cannot enter the test's folder.
_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    server {
        listen 127.0.0.1:%d;
        %s
    }
}
"""


class Nginx(Process):
    """`config(folder, port)` gives the whole of its nginx.conf."""

    def __init__(self, folder, config):
        folder, port = tempfile.mkdtemp(dir=folder), free_port()
        Path(folder, "nginx.conf").write_text(config(folder, port))
        super().__init__([need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port=port)
        self.url = f"http://127.0.0.1:{port}"


async def shipped_nginx_before(stack):
    """deploy/nginx.conf, with this machine's addresses and folders."""

    def config(folder, port):
        text = (ROOT / "deploy/nginx.conf").read_text().replace("listen 8080", f"listen 127.0.0.1:{port}")
        text = text.replace("gateway:8000", stack.api.url.removeprefix("http://")).replace("/tmp/", f"{folder}/")
        return f"daemon off;\nmaster_process off;\n{text}"

    return await stack.own(Nginx(stack.folder, config)).listening()


async def nginx_before(stack, directives="", to=None):
    """Forwards everything to `to`, or to the stack's first gateway, and lasts as long as the stack."""
    return await nginx_with(stack, f"location / {{ proxy_pass {to or stack.api.url}; {directives} }}")


async def nginx_with(stack, server):
    return await stack.own(Nginx(stack.folder, lambda _, port: _CONFIG % (port, server))).listening()
