"""DESI coadd files: many targets in three arms, with redshifts in a redrock file in the same directory."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from oddsky.etl.readers.catalogue_values import FLUX_UNIT, build_redshift_fields
from oddsky.etl.readers.fits import open_fits
from oddsky.etl.readers.noise import compute_median_snr, convert_ivar_to_error
from oddsky.etl.readers.spectra.base import SpectrumFile, SpectrumFormat
from oddsky.schema.records import Indices, Source, Spectrum

REDSHIFT_EXTENSIONS = {"redrock": "REDSHIFTS", "zbest": "ZBEST"}  # by file name prefix
STEP_ANGSTROMS = 0.8  # the pixels of all arms lie on one grid
GRID_TOLERANCE_PIXELS = 0.01


def is_redrock(path: Path) -> bool:
    """Return whether `path` is named like a DESI redshift file."""
    return bool(re.match(rf"({'|'.join(REDSHIFT_EXTENSIONS)})-.*\.fits", path.name))


def _is_desi_coadd(file: SpectrumFile) -> bool:
    return "FIBERMAP" in file.hdu_list and bool(_list_arms(file.hdu_list))


def _list_arms(hdu_list: fits.HDUList) -> list[str]:
    return [hdu.name.removesuffix("_FLUX") for hdu in hdu_list if re.fullmatch(r"[BRZ]+_FLUX", hdu.name)]


def _read_targets(path: Path) -> Iterator[Source]:
    """Yield a source for each science target, named by its TARGETID."""
    redshift_fields = _read_redshift_fields(path)
    with open_fits(path) as hdu_list:
        targets = hdu_list["FIBERMAP"].data
        if len(set(targets["TARGETID"])) < len(targets):
            raise ValueError(
                "this DESI file repeats a TARGETID, so it holds single exposures. Ingest the coadd file"
            )
        start, arm_indices = _map_arms_to_grid(hdu_list)
        for row in np.flatnonzero(targets["OBJTYPE"] == "TGT").tolist():
            spectrum = _combine_arms(hdu_list, row, start, arm_indices)
            name = str(targets["TARGETID"][row])
            yield Source(
                name,
                ra=float(targets["TARGET_RA"][row]),
                dec=float(targets["TARGET_DEC"][row]),
                snr=compute_median_snr(spectrum),
                spectrum=spectrum,
                **redshift_fields.get(name, {}),
            )


def _map_arms_to_grid(hdu_list: fits.HDUList) -> tuple[float, dict[str, Indices]]:
    """Return the first wavelength of the common grid, and the grid index of each arm's pixels."""
    wavelengths = {arm: hdu_list[f"{arm}_WAVELENGTH"].data for arm in _list_arms(hdu_list)}
    start = min(float(wavelength[0]) for wavelength in wavelengths.values())
    arm_indices = {}
    for arm, wavelength in wavelengths.items():
        grid_positions = (wavelength - start) / STEP_ANGSTROMS
        if np.abs(grid_positions - grid_positions.round()).max() > GRID_TOLERANCE_PIXELS:
            raise ValueError(f"{arm}_WAVELENGTH is not on DESI's common grid of {STEP_ANGSTROMS} A")
        arm_indices[arm] = grid_positions.round().astype(int)
    return start, arm_indices


def _combine_arms(
    hdu_list: fits.HDUList, row: int, start: float, arm_indices: Mapping[str, Indices]
) -> Spectrum:
    """Join one target's arms, with an inverse-variance weighted mean where they overlap."""
    pixel_count = max(int(indices.max()) for indices in arm_indices.values()) + 1
    weighted_flux, total_ivar = np.zeros((2, pixel_count))
    for arm, indices in arm_indices.items():
        flux = hdu_list[f"{arm}_FLUX"].data[row].astype(float)
        ivar = hdu_list[f"{arm}_IVAR"].data[row].astype(float)
        if f"{arm}_MASK" in hdu_list:
            ivar[hdu_list[f"{arm}_MASK"].data[row] != 0] = 0
        weighted_flux[indices] += np.where(ivar > 0, flux, 0) * ivar
        total_ivar[indices] += ivar
    error = convert_ivar_to_error(total_ivar)
    return Spectrum(
        flux=(weighted_flux * error**2).astype(np.float32),
        error=error.astype(np.float32),
        medium="vacuum",
        start=start,
        step=STEP_ANGSTROMS,
        flux_unit=FLUX_UNIT,
    )


def _read_redshift_fields(coadd_path: Path) -> dict[str, dict[str, Any]]:
    """Return `Source` keywords by TARGETID from a coadd's redshift file, or nothing if it has none."""
    coadd_id = coadd_path.name.removeprefix("coadd").partition(".fits")[0]
    for prefix, extension in REDSHIFT_EXTENSIONS.items():
        for suffix in (".fits", ".fits.gz"):
            redshift_path = coadd_path.with_name(f"{prefix}{coadd_id}{suffix}")
            if redshift_path.exists():
                return _read_redshift_file(redshift_path, extension)
    return {}


def _read_redshift_file(path: Path, extension: str) -> dict[str, dict[str, Any]]:
    with open_fits(path) as hdu_list:
        if extension not in hdu_list:
            raise ValueError(f"the redshift file {path.name} has no {extension} extension")
        columns = [hdu_list[extension].data[name].tolist() for name in ("TARGETID", "Z", "ZWARN", "SPECTYPE")]
    return {
        str(target_id): build_redshift_fields(z, zwarning=zwarning)
        | {"classification": spectral_type.strip() or None}
        for target_id, z, zwarning, spectral_type in zip(*columns, strict=True)
    }


FORMAT = SpectrumFormat(
    matches=_is_desi_coadd, read=lambda file, _options: _read_targets(file.path), is_auxiliary_file=is_redrock
)
