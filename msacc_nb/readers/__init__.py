"""Paths in, tables out."""
