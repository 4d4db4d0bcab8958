"""Workers claim tasks, call upstreams and append what they stream to Redis."""
