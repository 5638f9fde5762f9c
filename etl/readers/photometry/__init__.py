"""Readers of photometric catalogues."""
