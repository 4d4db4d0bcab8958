"""The `tokentee` command."""
