"""tokentee's events, their fold, tokens and the Python client. Nothing here depends on the gateway or the workers."""

# The client loads aiohttp, which gateways do not need.
lazy from tokentee.client import AsyncClient, Client
lazy from tokentee.transport import async_http_client, async_http_transport, http_client, http_transport

__all__ = ["AsyncClient", "Client", "async_http_client", "async_http_transport", "http_client", "http_transport"]
