"""/v1/activity: what the console and `tokentee status` show."""

from tokentee_gateway.http import Endpoint

ENDPOINTS: list[Endpoint] = []
