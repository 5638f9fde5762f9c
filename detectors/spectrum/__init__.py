"""Anomaly detectors for spectra."""
