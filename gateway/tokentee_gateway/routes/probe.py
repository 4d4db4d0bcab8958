"""What `tokentee doctor` asks of a gateway."""

from tokentee_gateway.http import Endpoint

ENDPOINTS: list[Endpoint] = []
