"""MindSpore in graph mode: its dumps, its .ir graphs, and its shifting op numbers."""
