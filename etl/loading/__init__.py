"""Stores sources and external data in a survey, and resolves conflicts."""
