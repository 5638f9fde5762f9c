"""Reads files and archives into the catalogue, and writes query results and releases as files."""
