"""The console and the browser client: static files, open to anyone."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []
