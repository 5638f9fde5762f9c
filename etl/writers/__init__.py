"""Writes query results as tables and files."""
