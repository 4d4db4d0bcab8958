"""The HTTP API. Each module lists its ENDPOINTS."""
