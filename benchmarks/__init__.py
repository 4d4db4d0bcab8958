"""Benchmarks of real processes on loopback. `python -m benchmarks --help` lists them."""
