"""Clients for survey archives. They implement the network protocols and do not use the database."""
