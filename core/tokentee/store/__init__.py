"""Everything that knows Redis. Each change of state is one script in lua/; docs/architecture.md has the key layout."""
