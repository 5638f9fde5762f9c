"""Cutout extraction and PSF measurement."""
