"""Connections, locks and bulk transfer between PostgreSQL and NumPy or Arrow."""
