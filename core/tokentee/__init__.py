"""What gateways, workers and applications share: events, settings, the Redis store and the Python client."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokentee.client import AsyncClient, Client
else:

    def __getattr__(name):
        """The client loads aiohttp, which would slow down every import of this package."""
        if name in __all__:
            return getattr(import_module("tokentee.client"), name)
        raise AttributeError(f"module 'tokentee' has no attribute {name!r}")


__all__ = ["AsyncClient", "Client"]
