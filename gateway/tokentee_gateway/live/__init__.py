"""A token's way through the gateway: notice → hub → feed → audience → outlets. A late viewer reads the log."""
