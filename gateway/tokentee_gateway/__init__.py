"""The gateway takes tasks over HTTP and serves their events to any number of viewers."""
