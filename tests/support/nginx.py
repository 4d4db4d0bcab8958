import tempfile
from pathlib import Path

from tests.support.processes import Process, free_port, need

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
    """A real nginx on its defaults. `server` is the inside of its one server block."""

    def __init__(self, folder, server):
        folder, port = tempfile.mkdtemp(dir=folder), free_port()
        Path(folder, "nginx.conf").write_text(_CONFIG % (port, server))
        super().__init__([need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port=port)
        self.url = f"http://127.0.0.1:{port}"


async def nginx_before(stack, directives="", to=None):
    """Forwards everything to `to`, or to the stack's first gateway, and lasts as long as the stack."""
    server = f"location / {{ proxy_pass {to or stack.api.url}; {directives} }}"
    return await stack.own(Nginx(stack.folder, server)).listening()
