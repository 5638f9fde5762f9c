"""Conversion of spectra to ascending wavelengths in angstroms, and to flux per unit wavelength."""

from typing import Any

import numpy as np
from astropy import units

from oddsky.etl.readers.catalogue_values import FLUX_UNIT
from oddsky.etl.readers.noise import estimate_error
from oddsky.etl.readers.units import parse_unit
from oddsky.schema.records import Doubles, Spectrum
from oddsky.schema.spectral_lines import Medium

# A unitless axis whose median is outside this range is probably in nanometres, microns or hertz.
MIN_MEDIAN_ANGSTROMS, MAX_MEDIAN_ANGSTROMS = 1_000, 300_000
# An axis that ends below this probably holds logarithms.
MIN_RED_END_ANGSTROMS = 100
UNKNOWN_FNU_UNIT = "f_nu"  # sentinel for a flux per unit frequency whose scale is unknown


def convert_to_angstroms(axis_values: Doubles, unit: str | None, axis_label: str) -> Doubles:
    """Convert a spectral axis to angstroms.

    Args:
        axis_values: Wavelengths or frequencies.
        unit: Their unit. If None, they must be plausible as angstroms.
        axis_label: How error messages refer to the axis.

    Raises:
        ValueError: If `unit` is not a spectral unit, or is None and the values are implausible.
    """
    if unit is None:
        valid_values = axis_values[axis_values > 0]
        if len(valid_values) and not MIN_MEDIAN_ANGSTROMS <= np.median(valid_values) <= MAX_MEDIAN_ANGSTROMS:
            raise ValueError(
                f"{axis_label} has no unit, and its range of {valid_values.min():g} to "
                f"{valid_values.max():g} is implausible for angstroms. "
                "Set the unit, as in --unit wavelength=nm"
            )
        return axis_values
    axis_unit = parse_unit(unit)
    if axis_unit is None or not axis_unit.is_equivalent(units.AA, units.spectral()):
        raise ValueError(
            f"{axis_label} is in {unit}, which is not a unit of wavelength or frequency. "
            "Set --unit wavelength=UNIT"
        )
    return np.asarray(
        axis_unit.to(units.AA, np.where(axis_values > 0, axis_values, np.nan), units.spectral())
    )


def build_spectrum(
    wavelength: Doubles, flux: Doubles, error: Doubles | None, flux_unit: str | None, medium: Medium | None
) -> Spectrum:
    """Build a spectrum with ascending wavelengths, and with flux per unit wavelength.

    Args:
        wavelength: Angstroms, ascending or descending. A pixel with zero or NaN is padding, and is dropped.
        flux: The flux of each pixel.
        error: 1-sigma errors, or None to estimate them from the scatter of `flux`.
        flux_unit: The unit of `flux` and `error`, UNKNOWN_FNU_UNIT or None.
        medium: The medium of `wavelength`, if known.

    Raises:
        ValueError: If the shapes differ, the wavelengths are implausible, or `flux_unit` is logarithmic.
    """
    if flux.ndim != 1:
        raise ValueError(
            f"the flux must be one-dimensional, got shape {flux.shape}. Merge its rows (such as orders) first"
        )
    error_or_flux = flux if error is None else error
    if not wavelength.shape == flux.shape == error_or_flux.shape:
        raise ValueError(
            f"there are {wavelength.size:,} wavelengths, {flux.size:,} fluxes "
            f"and {error_or_flux.size:,} errors"
        )
    indices = np.flatnonzero(wavelength > 0)
    if len(indices) and wavelength[indices].max() < MIN_RED_END_ANGSTROMS:
        raise ValueError(
            f"the wavelengths end at {wavelength[indices].max():g} A. "
            "If they are logarithms, assign their column with --column loglam=NAME"
        )
    if len(indices) and wavelength[indices[0]] > wavelength[indices[-1]]:
        indices = indices[::-1]
    factor, output_unit = _compute_flambda_conversion(wavelength[indices], flux_unit)
    output_flux = flux[indices] * factor
    output_error = estimate_error(output_flux) if error is None else error[indices] * factor
    return Spectrum(
        flux=output_flux.astype(np.float32),
        error=output_error.astype(np.float32),
        medium=medium,
        tabulated=wavelength[indices],
        flux_unit=output_unit,
        error_is_estimated=error is None,
    )


def _compute_flambda_conversion(wavelength: Doubles, flux_unit: str | None) -> tuple[Any, str | None]:
    """Return the factor that converts a flux to one per unit wavelength, and the resulting unit."""
    if flux_unit == UNKNOWN_FNU_UNIT:
        return (wavelength[:1] / wavelength) ** 2, None
    unit = parse_unit(flux_unit)
    if unit is None:
        return 1.0, flux_unit
    if isinstance(unit, units.FunctionUnitBase) or unit == units.mag:
        raise ValueError(f"the flux is in the logarithmic unit {flux_unit}. Convert it to a flux density")
    if unit.is_equivalent(FLUX_UNIT):
        return 1.0, unit.to_string()
    if unit.is_equivalent(("Jy / sr", "Jy / beam", "Jy / pix")):
        return _compute_flambda_conversion(wavelength, UNKNOWN_FNU_UNIT)
    if unit.is_equivalent(units.Jy) or unit.is_equivalent("W / m2"):
        return unit.to(FLUX_UNIT, 1.0, units.spectral_density(wavelength * units.AA)), FLUX_UNIT
    return 1.0, unit.to_string()
