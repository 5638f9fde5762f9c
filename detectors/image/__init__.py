"""Anomaly detectors for images."""
