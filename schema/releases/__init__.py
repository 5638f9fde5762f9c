"""Releases: schemas that hold a frozen copy of each published view, with the same functions."""
