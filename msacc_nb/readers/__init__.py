"""Paths in, tables out. Each vendor has a folder, which `vendors` registers."""
