"""OpenAI's Chat Completions, served from tasks."""

from tokentee_gateway.http import Endpoint

ENDPOINTS: list[Endpoint] = []
