"""Generic tables of spectra, with one spectrum per row (array cells) or one pixel per row."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from oddsky.etl.readers.discovery import TEXT_SUFFIXES, get_file_stem, get_format_suffix
from oddsky.etl.readers.noise import (
    compute_median_snr,
    convert_ivar_to_error,
    convert_variance_to_error,
    estimate_error,
)
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.unit_conversion import UNKNOWN_FNU_UNIT, build_spectrum, convert_to_angstroms
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.formats import read_headerless_table, read_table
from oddsky.etl.readers.tables.source_columns import SNR_COLUMNS, SPECTRUM_NAME_COLUMNS, iter_table_sources
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.etl.readers.units import parse_unit
from oddsky.schema.records import Doubles, Source
from oddsky.schema.spectral_lines import Medium

WAVELENGTH_STEMS = ("wavelength", "wave", "lambda", "lam", "wl", "wav")
OBSERVED_WAVELENGTH_COLUMNS = (
    *WAVELENGTH_STEMS,
    *(f"{prefix}{stem}" for prefix in ("obs", "observed") for stem in WAVELENGTH_STEMS),
    "wave_obs",
    "lambda_obs",
)
REST_WAVELENGTH_COLUMNS = tuple(
    name for stem in WAVELENGTH_STEMS for name in (f"rest{stem}", f"{stem}rest", f"restframe{stem}")
)
LOG_WAVELENGTH_COLUMNS = ("loglam", "logwave", "loglambda", "log_wavelength", "log10_wavelength")
FREQUENCY_COLUMNS = ("frequency", "freq", "nu")
SPECTRAL_AXIS_COLUMNS = (
    OBSERVED_WAVELENGTH_COLUMNS + LOG_WAVELENGTH_COLUMNS + REST_WAVELENGTH_COLUMNS + FREQUENCY_COLUMNS
)
FLAMBDA_COLUMNS = ("flux", "flam", "flambda", "flux_density", "spectrum", "spec")
FNU_COLUMNS = ("fnu", "flux_nu")
ERROR_COLUMNS = (
    "error", "err", "sigma", "uncertainty", "noise", "stddev", "e_flux", "flux_error", "flux_unc", "flux_err",
    "flux_uncertainty", "flux_sigma", "err_flux", "flam_err", "fnu_err",
)  # fmt: skip
IVAR_COLUMNS = ("ivar", "flux_ivar", "invvar", "inverse_variance")
VARIANCE_COLUMNS = ("variance", "var", "flux_var")
HEADER_KEYWORDS_BY_ROLE = {"z": ("Z", "REDSHIFT"), "ra": ("RA",), "dec": ("DEC",)}
# An unnamed third column holds errors if it is within this factor of the scatter of the flux.
MAX_ERROR_TO_SCATTER_RATIO = 4
MAX_LOG_WAVELENGTH = 30  # prevents overflow if a linear column is labelled as logarithmic

# Returns the pixels of one spectrum from a column.
PixelGetter = Callable[[Column], Doubles]


def has_spectral_axis(table: UserTable) -> bool:
    """Return whether `table` has a column that is named like a wavelength or a frequency."""
    return table.find_column(*SPECTRAL_AXIS_COLUMNS) is not None


def read_spectrum_table(path: Path, options: ReadOptions) -> UserTable:
    """Read the table at `path`, and assign the column roles and units in `options`.

    The columns of a text file without a header default to wavelength, flux and, if plausible, error.

    Raises:
        ValueError: If the file is not a table, or the role of an unnamed third column is unclear.
    """
    headerless_table = read_headerless_table(path) if get_format_suffix(path) in TEXT_SUFFIXES else None
    try:
        table = read_table(path).assign_roles(options.columns, options.units)
        # A comment line counts as the header only if it names a spectral axis or a flux.
        if (
            headerless_table is None
            or has_spectral_axis(table)
            or table.find_column("flux", "flam", *FNU_COLUMNS)
        ):
            return table
    except ValueError:
        if headerless_table is None:
            raise
    default_roles = {"wavelength": "col1", "flux": "col2"}
    default_roles |= _infer_error_role(headerless_table, options.columns)
    roles = {role: name for role, name in default_roles.items() if name not in options.columns.values()}
    return headerless_table.assign_roles(roles | dict(options.columns), options.units)


def _infer_error_role(headerless_table: UserTable, user_roles: Mapping[str, str]) -> dict[str, str]:
    if len(headerless_table.columns) < 3 or user_roles.keys() & {"flux", "error", "ivar", "variance"}:
        return {}
    flux, candidate_error = (column.to_floats() for column in headerless_table.columns[1:3])
    median_ratio = np.median(np.nan_to_num(candidate_error / estimate_error(flux)))
    if not 1 / MAX_ERROR_TO_SCATTER_RATIO < median_ratio < MAX_ERROR_TO_SCATTER_RATIO:
        raise ValueError(
            f"the columns have no names, and col3 is {median_ratio:.3g} times the scatter of col2, so it may "
            "not hold errors. Assign it with --column error=col3 or --column ivar=col3, or ignore it with "
            "--column flux=col2"
        )
    return {"error": "col3"}


@dataclass(frozen=True)
class SpectrumTable:
    """A table, and those of its columns that hold spectra.

    Attributes:
        table: The table.
        spectral_axis: The column of wavelengths or frequencies.
        is_logarithmic: Whether `spectral_axis` holds base-10 logarithms.
        is_rest_frame: Whether `spectral_axis` is in the rest frame.
        flux: The column of fluxes.
        flux_unit: The unit of `flux`, UNKNOWN_FNU_UNIT or None.
        error: The column of 1-sigma errors, if any.
        ivar: The column of inverse variances, used if there is no `error`.
        variance: The column of variances, used if there is no `error` or `ivar`.
        medium: The medium of the wavelengths, if known.
    """

    table: UserTable
    spectral_axis: Column
    is_logarithmic: bool
    is_rest_frame: bool
    flux: Column
    flux_unit: str | None
    error: Column | None
    ivar: Column | None
    variance: Column | None
    medium: Medium | None

    @classmethod
    def from_table(cls, table: UserTable, medium: Medium | None) -> Self:
        """Find the spectrum columns of `table`. `medium`, if set, overrides the table's header.

        Raises:
            ValueError: If the table has no spectral axis or no flux.
        """
        spectral_axis = table.require_column(*SPECTRAL_AXIS_COLUMNS)
        flux = table.require_column(*FLAMBDA_COLUMNS, *FNU_COLUMNS)

        def has_role(column: Column, roles: tuple[str, ...]) -> bool:
            return column.has_name(*roles) or any(role in table.assigned_columns for role in roles)

        is_unitless_fnu = has_role(flux, FNU_COLUMNS) and parse_unit(flux.unit) is None
        return cls(
            table,
            spectral_axis,
            is_logarithmic=has_role(spectral_axis, LOG_WAVELENGTH_COLUMNS),
            is_rest_frame=has_role(spectral_axis, REST_WAVELENGTH_COLUMNS),
            flux=flux,
            flux_unit=UNKNOWN_FNU_UNIT if is_unitless_fnu else flux.unit,
            error=table.find_column(*ERROR_COLUMNS, unit_role="flux"),
            ivar=table.find_column(*IVAR_COLUMNS),
            variance=table.find_column(*VARIANCE_COLUMNS),
            medium=medium or infer_medium(table.keywords),
        )

    def iter_sources(self, path: Path, options: ReadOptions) -> Iterator[Source]:
        """Return an iterator over a source for each spectrum.

        Args:
            path: The table's file, whose stem names a single spectrum that has no name.
            options: The user's overrides.
        """
        table = self.table
        flux_cell_ndim = np.ndim(self.flux.cells[0])
        snr_column = table.find_column(*SNR_COLUMNS)
        if snr_column and np.ndim(snr_column.cells[0]) == flux_cell_ndim:  # per pixel, not per source
            table = table.drop_columns(snr_column)
        if flux_cell_ndim == 0:
            return self._iter_pixel_row_sources(table, path, options)

        def read_row_fields(row: int) -> dict[str, Any]:
            return self._build_spectrum_fields(lambda column: column.get_array(row))

        table = _add_header_columns(table, path)
        return iter_table_sources(table, options, read_row_fields, SPECTRUM_NAME_COLUMNS)

    def _iter_pixel_row_sources(self, table: UserTable, path: Path, options: ReadOptions) -> Iterator[Source]:
        """Read a table with one pixel per row. Consecutive rows with the same name form one spectrum."""
        name_column = table.find_column(*SPECTRUM_NAME_COLUMNS)
        # A column with a different value in every row numbers the pixels.
        if (
            name_column
            and len(set(name_column.to_strings())) == len(table)
            and "name" not in table.assigned_columns
        ):
            table = table.drop_columns(name_column)
            name_column = None
        if name_column:
            pixel_counts = [len(list(rows)) for _, rows in itertools.groupby(name_column.to_strings())]
        else:
            pixel_counts = [len(table)]
        boundaries = np.cumsum([0, *pixel_counts])
        pixel_columns = (self.spectral_axis, self.flux, self.error, self.ivar, self.variance)
        parsed_columns = {id(column): column.to_floats() for column in pixel_columns if column}

        def read_group_fields(group_index: int) -> dict[str, Any]:
            rows = slice(boundaries[group_index], boundaries[group_index + 1])
            return self._build_spectrum_fields(lambda column: parsed_columns[id(column)][rows])

        first_rows = _add_header_columns(table.select_rows(boundaries[:-1]), path)
        return iter_table_sources(first_rows, options, read_group_fields, SPECTRUM_NAME_COLUMNS)

    def _build_spectrum_fields(self, get_pixels: PixelGetter) -> dict[str, Any]:
        wavelength = self._read_wavelength(get_pixels)
        error = self._read_error(get_pixels)
        spectrum = build_spectrum(wavelength, get_pixels(self.flux), error, self.flux_unit, self.medium)
        return {"spectrum": spectrum, "snr": compute_median_snr(spectrum)}

    def _read_wavelength(self, get_pixels: PixelGetter) -> Doubles:
        axis_values, unit = get_pixels(self.spectral_axis), self.spectral_axis.unit
        if self.is_logarithmic:
            axis_values = 10 ** axis_values.clip(max=MAX_LOG_WAVELENGTH)
            unit = unit if unit == "nm" else None
        return convert_to_angstroms(axis_values, unit, f"column {self.spectral_axis.name}")

    def _read_error(self, get_pixels: PixelGetter) -> Doubles | None:
        if self.error:
            error = get_pixels(self.error)
            if self.flux.unit:
                error = error * self.error.get_conversion_factor(self.flux.unit)
            return None if np.isnan(error).all() else error
        if self.ivar:
            return convert_ivar_to_error(get_pixels(self.ivar))
        if self.variance:
            return convert_variance_to_error(get_pixels(self.variance))
        return None


def _add_header_columns(table: UserTable, path: Path) -> UserTable:
    """Fill the missing columns of a single-source table from its header and its file name."""
    if len(table) > 1:
        return table
    header_values = {} if table.find_column(*SPECTRUM_NAME_COLUMNS) else {"name": get_file_stem(path)}
    for role, keywords in HEADER_KEYWORDS_BY_ROLE.items():
        candidates = [table.keywords[key] for key in keywords if table.keywords.get(key) is not None]
        if candidates and not table.find_column(role, *keywords):
            header_values[role] = candidates[0]
    header_columns = (Column(role, np.array([str(value)])) for role, value in header_values.items())
    return replace(table, columns=(*table.columns, *header_columns))


def infer_medium(header: Mapping[str, Any]) -> Medium | None:
    """Return the wavelength medium that `header` declares with VACUUM or CTYPE1, or None.

    CTYPE1 = WAVE is inconclusive, because files with air wavelengths use it too.
    """
    if "VACUUM" in header:
        return "vacuum" if str(header["VACUUM"]).strip().lower() in ("true", "t", "1", "yes") else "air"
    return "air" if str(header.get("CTYPE1")).startswith("AWAV") else None
