"""The commands that use a running gateway."""
