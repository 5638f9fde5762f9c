"""Measurements of a spectrum that both screening and scoring use."""
