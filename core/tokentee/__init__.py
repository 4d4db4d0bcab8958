"""What gateways, workers and applications share: events, settings, the Redis store and the Python client."""
