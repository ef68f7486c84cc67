"""Pairs in, numbers out: the kernel over every pair, on threads or a cluster, and the values behind a row."""
