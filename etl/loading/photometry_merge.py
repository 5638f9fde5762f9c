"""Merges the magnitudes that several tables have for one source."""

import re

import numpy as np

from oddsky.schema.records import Floats, Photometry
from oddsky.schema.spectral_lines import BANDS

PER_BAND_FIELDS = tuple(field for field in Photometry.__slots__ if field != "bands")


def merge_photometry(
    stored: Photometry, incoming: Photometry, *, replace: bool
) -> tuple[Photometry, list[str]]:
    """Return the union of two sets of magnitudes, and the bands in which their values conflict.

    In a conflicting band, the result has only `incoming`'s values. In any other, each fills the other's gaps.

    Args:
        stored: The source's stored magnitudes.
        incoming: Its magnitudes in a new table.
        replace: Whether a blank in one of `incoming`'s bands removes a stored value.
    """
    bands = _merge_bands(stored.bands, incoming.bands)
    old_values, new_values = _align_to_bands(stored, bands), _align_to_bands(incoming, bands)
    is_specified = np.isin(bands, incoming.bands) if replace else ~np.isnan(new_values)
    is_conflict = (~np.isnan(old_values) & is_specified & (old_values != new_values)).any(axis=0)
    conflicting_bands = [bands[index] for index in np.flatnonzero(is_conflict)]
    if replace and set(bands) == set(incoming.bands):
        return incoming, conflicting_bands
    merged = np.where(is_conflict | ~np.isnan(new_values), new_values, old_values)
    arrays = {
        field: values
        for field, values in zip(PER_BAND_FIELDS, merged, strict=True)
        if getattr(stored, field) is not None or getattr(incoming, field) is not None
    }
    return Photometry(bands, **arrays), conflicting_bands


def _merge_bands(stored: tuple[str, ...], incoming: tuple[str, ...]) -> tuple[str, ...]:
    if set(incoming) <= set(stored):
        return stored
    if set(stored) <= set(incoming):
        return incoming
    return tuple(sorted({*stored, *incoming}, key=_get_sort_key))


def _get_sort_key(band: str) -> tuple[int, int, str]:
    """Order the standard bands from blue to red, then the others by the wavelength in their names."""
    wavelength_match = re.search(r"\d+", band)
    standard_index = BANDS.index(band) if band in BANDS else len(BANDS)
    return standard_index, int(wavelength_match[0]) if wavelength_match else 0, band


def _align_to_bands(photometry: Photometry, bands: tuple[str, ...]) -> Floats:
    """Return `[field, band]` values, with NaN where `photometry` has none."""
    aligned = np.full((len(PER_BAND_FIELDS), len(bands)), np.nan, np.float32)
    band_indices = [bands.index(band) for band in photometry.bands]
    for row, field in zip(aligned, PER_BAND_FIELDS, strict=True):
        if (values := getattr(photometry, field)) is not None:
            row[band_indices] = values
    return aligned
