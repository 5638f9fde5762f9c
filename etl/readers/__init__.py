"""Readers, which convert a file into `Source` records.

A reader reports a malformed file by raising ValueError. The caller prefixes the message with the file's
path and adds the final full stop.
"""
