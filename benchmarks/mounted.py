"""The gateway as a part of another app, which serves it by plain ASGI: `python -m benchmarks.mounted PORT`."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from tokentee_gateway.app import Gateway

if __name__ == "__main__":
    gateway = Gateway()
    app = Starlette(routes=[Mount("", gateway)], lifespan=lambda _: gateway.router.lifespan_context(gateway))
    uvicorn.run(app, port=int(sys.argv[-1]), backlog=4096, access_log=False)
