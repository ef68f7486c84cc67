"""Tables in, files out: results, reproducers, and what the command prints."""
