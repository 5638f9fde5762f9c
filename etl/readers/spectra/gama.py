"""GAMA's original spectrum files: one image whose first two rows are the flux and its error."""

from pathlib import Path

import numpy as np

from oddsky.etl.readers.catalogue_values import FLUX_UNIT, build_redshift_fields, to_finite_or_none
from oddsky.etl.readers.fits_parser import Hdu, read_hdus
from oddsky.etl.readers.spectra.base import SpectrumFormat
from oddsky.schema.records import Source, Spectrum


def read_gama(path: Path) -> list[Source]:
    """Return the single source in the GAMA AAOmega file at `path`.

    Raises:
        ValueError: If the file has another format, is truncated or lacks a required keyword.
    """
    primary_hdu = next(read_hdus(path))
    if not _is_gama_hdu(primary_hdu):
        raise ValueError(
            "this is not an original GAMA spectrum, which has a SPECID keyword and rows of flux and error. "
            "For other spectra, use `oddsky ingest spectra`"
        )
    return [_build_source(primary_hdu)]


def _is_gama_hdu(hdu: Hdu) -> bool:
    has_flux_and_error_rows = len(hdu.shape) == 2 and hdu.shape[0] >= 2
    # Other surveys' files have a SPECID too, but a variance in the second row or logarithmic wavelengths.
    is_other_survey = hdu.get_value("SURVEY", str) not in (None, "GAMA") or hdu.get_value("DC-FLAG", int) == 1
    return has_flux_and_error_rows and bool(hdu.get_value("SPECID", str)) and not is_other_survey


def _build_source(hdu: Hdu) -> Source:
    flux, error = hdu.read_image()[:2].astype(np.float32)
    step = hdu.require_value("CD1_1", float)
    start = hdu.require_value("CRVAL1", float) + (1 - hdu.require_value("CRPIX1", float)) * step
    cataid = hdu.get_value("CATAID", int)
    return Source(
        name=hdu.require_value("SPECID", str),
        object_id=str(cataid) if cataid and cataid > 0 else None,
        ra=hdu.require_value("RA", float),
        dec=hdu.require_value("DEC", float),
        **build_redshift_fields(hdu.get_value("Z", float), nq=hdu.get_value("NQ", int)),
        snr=to_finite_or_none(hdu.get_value("SN", float)),
        is_best=hdu.get_value("IS_SBEST", bool),
        field=hdu.get_value("FIELDID", str),
        fibre=hdu.get_value("FIBRE", int),
        spectrum=Spectrum(flux, error, "air", start=start, step=step, flux_unit=FLUX_UNIT),
    )


FORMAT = SpectrumFormat(
    matches=lambda file: _is_gama_hdu(file.require_hdu(0)),
    read=lambda file, _options: [_build_source(file.require_hdu(0))],
    overrides_image=True,
)
