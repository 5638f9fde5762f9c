"""The fallback reader, which delegates instrument-specific formats to specutils."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.nddata import StdDevUncertainty
from specutils import SpectrumList
from specutils.io.registers import identify_spectrum_format

from oddsky.etl.readers.catalogue_values import build_redshift_fields
from oddsky.etl.readers.discovery import get_file_stem
from oddsky.etl.readers.noise import compute_median_snr
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.spectrum_table import infer_medium
from oddsky.etl.readers.spectra.unit_conversion import build_spectrum, convert_to_angstroms
from oddsky.etl.readers.tables.column import Column
from oddsky.schema.records import Doubles, Source, Spectrum

# In order of preference: RA and DEC may be the telescope's pointing instead of the target's position.
POSITION_KEYWORDS = (
    ("RAOBJ", "DECOBJ"),
    ("PLUG_RA", "PLUG_DEC"),
    ("TARG_RA", "TARG_DEC"),
    ("RA_TARG", "DEC_TARG"),
    ("RA", "DEC"),
)
FALLBACK_FORMAT = "wcs1d-fits"  # matches any one-dimensional image
# Some loaders resample the errors, which leaves rounding noise where a zero marked a bad pixel.
MIN_ERROR_TO_MEDIAN_RATIO = 1e-9

logging.getLogger("specutils").setLevel(logging.ERROR)


def read_with_specutils(path: Path, options: ReadOptions) -> list[Source]:
    """Read the target spectra in a file, without sky spectra and single exposures.

    Args:
        path: The file to read.
        options: `options.reader` names the format. By default every matching format is tried.

    Returns:
        A source for each spectrum, or an empty list if no format matches.

    Raises:
        ValueError: If every matching format fails, or two of them return different spectra.
    """
    sources_by_format: dict[str, list[Source]] = {}
    error_messages = []
    with warnings.catch_warnings(action="ignore"):
        for format_name in [options.reader] if options.reader else _identify_formats(path):
            try:
                spectra = SpectrumList.read(str(path), format=format_name)
                sources_by_format[format_name] = list(_iter_sources(spectra, path, options))
            except Exception as error:  # specutils' loaders raise arbitrary exception types
                cause = str(error).splitlines()[0]
                error_messages.append(f"specutils cannot read the file as {format_name}: {cause}")
    results = [sources for sources in sources_by_format.values() if sources]
    if not results:
        if error_messages:
            raise ValueError(error_messages[0])
        return []
    if not all(_has_equal_pixels(results[0], sources) for sources in results[1:]):
        raise ValueError(
            f"the file's format is ambiguous. Choose with --reader from: {', '.join(sources_by_format)}"
        )
    return results[-1]


def _identify_formats(path: Path) -> list[str]:
    matches = identify_spectrum_format(str(path), SpectrumList)
    format_names = [matches] if isinstance(matches, str) else list(matches)
    if not format_names and _is_sdss_legacy(path):
        return ["SDSS-I/II spSpec"]
    return [name for name in format_names if name != FALLBACK_FORMAT] or format_names


def _is_sdss_legacy(path: Path) -> bool:
    """Detect SDSS's spSpec format, which specutils identifies by a keyword that some copies lack."""
    header = fits.getheader(path)
    return header.get("NAXIS") == 2 and "COEFF0" in header and header.get("NAXIS2") in (4, 5)


def _has_equal_pixels(sources: list[Source], other_sources: list[Source]) -> bool:
    return len(sources) == len(other_sources) and all(
        np.array_equal(getattr(source.spectrum, field), getattr(other.spectrum, field), equal_nan=True)
        for source, other in zip(sources, other_sources, strict=True)
        for field in ("flux", "error")
    )


def _select_target_spectra(spectra: list[Any]) -> list[Any]:
    """Return the combined spectra, or else the reduced ones, as one-dimensional spectra."""
    purposes = [spectrum.meta.get("purpose", "reduced") for spectrum in spectra]
    target_purpose = "combined" if "combined" in purposes else "reduced"
    target_spectra: list[Any] = []
    for spectrum, purpose in zip(spectra, purposes, strict=True):
        if purpose != target_purpose:
            continue
        if spectrum.flux.ndim > 2:
            raise ValueError(f"the flux is a cube of shape {spectrum.flux.shape}. Extract a spectrum first")
        target_spectra.extend(spectrum if spectrum.flux.ndim == 2 else [spectrum])
    return target_spectra


def _iter_sources(spectra: list[Any], path: Path, options: ReadOptions) -> Iterator[Source]:
    target_spectra = _select_target_spectra(spectra)
    for number, input_spectrum in enumerate(target_spectra, start=1):
        header = input_spectrum.meta.get("header") or {}
        # SPECID is a name in GAMA's files, but the spectrograph's number in SDSS's.
        name = header["SPECID"].strip() if isinstance(header.get("SPECID"), str) else get_file_stem(path)
        spectrum = _convert_spectrum(input_spectrum, header, options)
        if len(target_spectra) == 1:
            fields = _read_header_fields(header, float(input_spectrum.redshift))
        else:  # a header that several spectra share describes none of them
            name, fields = f"{name}_{number}", {}
        yield Source(name, snr=compute_median_snr(spectrum), spectrum=spectrum, **fields)


def _convert_spectrum(input_spectrum: Any, header: Mapping[str, Any], options: ReadOptions) -> Spectrum:
    spectral_axis = input_spectrum.spectral_axis
    axis_unit = options.units.get("wavelength") or str(spectral_axis.unit) or None
    wavelength = convert_to_angstroms(np.asarray(spectral_axis.value, float), axis_unit, "the spectral axis")
    error = _convert_uncertainty(input_spectrum.uncertainty)
    flux = np.array(input_spectrum.flux.value, float)
    if input_spectrum.mask is not None:
        flux[np.asarray(input_spectrum.mask, bool)] = np.nan
    flux_unit = options.units.get("flux") or str(input_spectrum.flux.unit) or None
    return build_spectrum(wavelength, flux, error, flux_unit, options.medium or infer_medium(header))


def _convert_uncertainty(uncertainty: Any) -> Doubles | None:
    """Return 1-sigma errors with NaN for bad pixels, or None if no pixel has an error."""
    if uncertainty is None:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.array(uncertainty.represent_as(StdDevUncertainty).array, float)
    min_error = MIN_ERROR_TO_MEDIAN_RATIO * np.median(error[error > 0]) if (error > 0).any() else 0
    error[~(np.isfinite(error) & (error > min_error))] = np.nan
    return error if np.isfinite(error).any() else None


def _read_header_fields(header: Mapping[str, Any], loader_redshift: float) -> dict[str, Any]:
    """Return `Source` keywords from `header`. specutils sets `loader_redshift` to 0 if it is unknown."""
    z = _read_header_number(header, "Z", "REDSHIFT")
    if z is None:
        z = loader_redshift or None
    quality = _read_header_number(header, "NQ", "QOP")
    cataid = _read_header_number(header, "CATAID")
    fields = build_redshift_fields(z, nq=None if quality is None else int(quality))
    fields["object_id"] = str(int(cataid)) if cataid and cataid > 0 else None
    for ra_keyword, dec_keyword in POSITION_KEYWORDS:
        ra = _read_header_angle(header, ra_keyword, is_ra=True)
        dec = _read_header_angle(header, dec_keyword, is_ra=False)
        if ra is not None and dec is not None:
            return fields | {"ra": ra, "dec": dec}
    return fields


def _read_header_number(header: Mapping[str, Any], *keywords: str) -> float | None:
    column = _find_header_value(header, *keywords)
    return float(column.to_floats()[0]) if column else None


def _read_header_angle(header: Mapping[str, Any], keyword: str, *, is_ra: bool) -> float | None:
    column = _find_header_value(header, keyword)
    return float(column.to_degrees(is_ra=is_ra)[0]) if column else None


def _find_header_value(header: Mapping[str, Any], *keywords: str) -> Column | None:
    """Return the first non-blank value as a one-cell column, so that it is parsed like a table cell."""
    for keyword in keywords:
        if header.get(keyword) not in (None, ""):
            return Column(keyword, np.array([str(header[keyword])]))
    return None
