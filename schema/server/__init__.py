"""The private local PostgreSQL server."""
