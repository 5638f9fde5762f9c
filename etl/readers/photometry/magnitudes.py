"""Conversion of magnitude and flux columns to AB magnitudes, with NaN for missing values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsky.etl.readers.catalogue_values import MAX_ABS_MAGNITUDE
from oddsky.etl.readers.noise import convert_ivar_to_error
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.units import parse_unit
from oddsky.schema.records import Floats

AB_MAGNITUDE_OF_ONE_JANSKY = 8.9


class BandColumns(NamedTuple):
    """The magnitudes in one band, and their 1-sigma errors if the table has them."""

    magnitude: Column
    error: Column | None


def stack_magnitudes(columns: Sequence[Column | None]) -> Floats | None:
    """Stack `columns`, one for each band, into a `[source, band]` array.

    Returns:
        The array, with NaN for sentinel values and for columns that are None; or None if all columns are.

    Raises:
        ValueError: If a column holds fluxes, or values that are not numbers.
    """
    first_column = next((column for column in columns if column), None)
    if first_column is None:
        return None
    magnitudes = np.full((len(first_column.cells), len(columns)), np.nan, np.float32)
    for band_index, column in enumerate(columns):
        if column is None:
            continue
        unit = parse_unit(column.unit)
        if unit is not None and "mag" not in str(unit) and unit.is_equivalent("Jy"):
            raise ValueError(
                f"column {column.name} is in {column.unit}, so it holds fluxes. "
                "Assign it with --column flux_BAND=NAME"
            )
        raw_values = column.to_floats()
        magnitudes[:, band_index] = np.where(np.abs(raw_values) < MAX_ABS_MAGNITUDE, raw_values, np.nan)
    return magnitudes


def convert_flux_to_magnitude(flux: Column, error: Column | None, ivar: Column | None) -> BandColumns:
    """Convert one band's fluxes to AB magnitudes, which are NaN where the flux is not positive.

    Args:
        flux: Flux densities, in a unit that is convertible to janskys.
        error: The 1-sigma errors of `flux`.
        ivar: The inverse variances of `flux`, used if there is no `error`.

    Raises:
        ValueError: If the unit of `flux` is missing or unsuitable.
    """
    if not flux.unit:
        raise ValueError(f"column {flux.name} has no unit. Set one, as in --unit flux=uJy")
    raw_flux = flux.to_floats()
    positive_flux = np.where(raw_flux > 0, raw_flux, np.nan)
    flux_jy = positive_flux * flux.get_conversion_factor("Jy")
    magnitude = Column(flux.name, AB_MAGNITUDE_OF_ONE_JANSKY - 2.5 * np.log10(flux_jy), "mag")
    if error:
        flux_error = error.to_floats(flux.unit)
    elif ivar:
        flux_error = convert_ivar_to_error(ivar.to_floats())
    else:
        return BandColumns(magnitude, None)
    return BandColumns(magnitude, Column("error", 2.5 / np.log(10) * flux_error / positive_flux))
