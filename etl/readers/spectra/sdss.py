"""SDSS and BOSS `spec` files: the coadded spectrum in HDU 1, and its metadata in HDU 2."""

from typing import Any

import numpy as np

from oddsky.etl.readers.catalogue_values import FLUX_UNIT, build_redshift_fields, to_finite_or_none
from oddsky.etl.readers.noise import convert_ivar_to_error
from oddsky.etl.readers.spectra.base import SpectrumFile, SpectrumFormat
from oddsky.schema.records import Source, Spectrum

COADD_HDU_INDEX = 1
METADATA_HDU_INDEX = 2
PIXEL_COLUMNS = ("loglam", "flux", "ivar")
REQUIRED_METADATA = ("plate", "mjd", "fiberid", "plug_ra", "plug_dec", "z")
OPTIONAL_METADATA = ("zwarning", "sn_median_all", "class", "bestobjid")
SCALAR_FLOAT_TFORMS = ("E", "1E", "D", "1D")


def _is_sdss_spec(file: SpectrumFile) -> bool:
    """Return whether HDU 1 starts with PIXEL_COLUMNS, has one pixel per row, and precedes another HDU."""
    coadd_hdu = file.find_hdu(COADD_HDU_INDEX)
    if coadd_hdu is None:
        return False
    leading_columns = {(coadd_hdu.get_value(f"TTYPE{number}", str) or "").lower() for number in (1, 2, 3)}
    return (
        leading_columns == set(PIXEL_COLUMNS)
        and coadd_hdu.get_value("TFORM1", str) in SCALAR_FLOAT_TFORMS
        and file.find_hdu(METADATA_HDU_INDEX) is not None
    )


def _read_source(file: SpectrumFile) -> Source:
    """Return the file's source, named PLATE-MJD-FIBER as in SDSS file names."""
    pixels = file.require_hdu(COADD_HDU_INDEX).read_columns(*PIXEL_COLUMNS)
    columns = file.require_hdu(METADATA_HDU_INDEX).read_columns(*REQUIRED_METADATA, *OPTIONAL_METADATA)
    metadata: dict[str, Any] = {name: cells[0].item() for name, cells in columns.items() if len(cells)}
    missing_columns = [name for name in PIXEL_COLUMNS + REQUIRED_METADATA if name not in pixels | metadata]
    if missing_columns:
        raise ValueError(f"this SDSS spectrum has no {', '.join(missing_columns).upper()}. Download it again")
    plate_mjd = f"{metadata['plate']:04}-{metadata['mjd']}"
    return Source(
        name=f"{plate_mjd}-{metadata['fiberid']:04}",
        object_id=_decode_cell(metadata.get("bestobjid")).lstrip("0") or None,
        ra=metadata["plug_ra"],
        dec=metadata["plug_dec"],
        **build_redshift_fields(metadata["z"], zwarning=metadata.get("zwarning")),
        snr=to_finite_or_none(metadata.get("sn_median_all")),
        classification=_decode_cell(metadata.get("class")) or None,
        field=plate_mjd,
        fibre=metadata["fiberid"],
        spectrum=Spectrum(
            flux=pixels["flux"].astype(np.float32),
            error=convert_ivar_to_error(pixels["ivar"]).astype(np.float32),
            medium="vacuum",
            tabulated=10 ** pixels["loglam"].astype(np.float64),
            flux_unit=FLUX_UNIT,
        ),
    )


def _decode_cell(cell: bytes | int | None) -> str:
    return cell.decode().strip() if isinstance(cell, bytes) else str(cell or "")


FORMAT = SpectrumFormat(matches=_is_sdss_spec, read=lambda file, _options: [_read_source(file)])
