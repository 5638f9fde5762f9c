"""Backup and restore of the entire database."""
