"""Numerical methods that are independent of the database and of source records."""
