"""Conversion of stored spectra, magnitudes and cutouts to the arrays that detectors take."""
