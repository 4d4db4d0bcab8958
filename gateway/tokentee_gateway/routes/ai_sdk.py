"""The Vercel AI SDK's chat transport, served from tasks."""

from tokentee_gateway.http import Endpoint

ENDPOINTS: list[Endpoint] = []
