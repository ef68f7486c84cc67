"""A graph file of any vendor as a table, and what it tells about a dump's tensors."""
