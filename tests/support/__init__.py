"""Real processes, sockets and servers for the tests."""
