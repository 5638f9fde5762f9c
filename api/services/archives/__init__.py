"""Ingests from archives. Each resumes from what the database holds, so it can be rerun after a failure."""
