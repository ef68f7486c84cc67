"""Arrays and numbers: dtypes, layouts and metrics. Nothing here opens a file."""
