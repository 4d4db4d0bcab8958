"""The only part of tokentee that knows Redis. docs/architecture.md has the key layout.

Each change of state is one script in lua/, and codec/ alone knows what a script takes and returns.
"""
