"""Runs detectors on the catalogue and stores their results."""
