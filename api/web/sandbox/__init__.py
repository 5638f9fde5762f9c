"""The sandbox for untrusted SQL: an allow-list, redaction, a read-only role and resource limits."""
