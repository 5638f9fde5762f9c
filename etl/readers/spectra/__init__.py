"""Readers of spectrum files."""
