"""Multi-fibre files from the AAT's 2dfdr pipeline: one image row per fibre, described in the FIBRES table."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from oddsky.etl.readers.discovery import get_file_stem
from oddsky.etl.readers.fits import open_fits
from oddsky.etl.readers.noise import compute_median_snr, convert_variance_to_error
from oddsky.etl.readers.spectra.base import SpectrumFile, SpectrumFormat
from oddsky.schema.records import Source, Spectrum

TARGET_FIBRE_TYPE = "P"  # the other types are sky, guide stars and parked fibres


def _is_aat_field(file: SpectrumFile) -> bool:
    hdu_list = file.hdu_list
    has_extensions = "FIBRES" in hdu_list and "VARIANCE" in hdu_list
    return has_extensions and len(hdu_list[0].shape) == 2 and "CDELT1" in hdu_list[0].header


def _read_targets(path: Path) -> Iterator[Source]:
    """Yield a source for each target fibre. Fluxes are in counts, and wavelengths are in air."""
    with open_fits(path) as hdu_list:
        flux_hdu, variance_hdu, fibres = hdu_list[0], hdu_list["VARIANCE"], hdu_list["FIBRES"].data
        if not len(fibres) == flux_hdu.shape[0] == variance_hdu.shape[0]:
            raise ValueError(
                f"the file has {flux_hdu.shape[0]} flux rows and {variance_hdu.shape[0]} variance rows, "
                f"but its FIBRES table has {len(fibres)} rows"
            )
        step = float(flux_hdu.header["CDELT1"])
        start = flux_hdu.header["CRVAL1"] + (1 - flux_hdu.header["CRPIX1"]) * step
        for row in np.flatnonzero(fibres["TYPE"] == TARGET_FIBRE_TYPE).tolist():
            spectrum = Spectrum(
                flux=flux_hdu.data[row].astype(np.float32),
                error=convert_variance_to_error(variance_hdu.data[row]).astype(np.float32),
                medium="air",
                start=start,
                step=step,
                flux_unit="ct",
            )
            yield Source(
                name=str(fibres["NAME"][row]).strip(),
                ra=math.degrees(fibres["RA"][row]),
                dec=math.degrees(fibres["DEC"][row]),
                snr=compute_median_snr(spectrum),
                field=get_file_stem(path),
                fibre=int(fibres["PIVOT"][row]),
                spectrum=spectrum,
            )


FORMAT = SpectrumFormat(matches=_is_aat_field, read=lambda file, _options: _read_targets(file.path))
