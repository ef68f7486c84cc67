"""msprobe: its dumps and result files, which share the names of calls and the edges between them."""
