"""Anomaly detectors for magnitudes."""
