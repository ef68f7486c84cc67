"""Weights have no data flow: each is equal to its golden, or a cast of it, or wrong."""
