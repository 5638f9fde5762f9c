"""Readers of user-supplied tables, and lookup of their columns by name."""
