"""Opening FITS files with astropy, with explicit errors for truncated and non-FITS files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from oddsky.etl.readers.discovery import is_compressed
from oddsky.etl.readers.fits_parser import CARD_BYTES, require_file_length, require_fits_signature


@contextmanager
def open_fits(path: Path) -> Iterator[fits.HDUList]:
    """Open the FITS file at `path` and read all of its headers. Data is read on access.

    Raises:
        ValueError: If an uncompressed file is empty, truncated or not FITS.
    """
    if not is_compressed(path):
        with path.open("rb") as file:
            require_fits_signature(file.read(CARD_BYTES))
    # Surveys' headers violate the standard in harmless ways, which astropy fixes with a warning.
    with (
        warnings.catch_warnings(action="ignore", category=AstropyWarning),
        fits.open(path, memmap=False, lazy_load_hdus=False) as hdu_list,
    ):
        if not is_compressed(path):
            last_hdu = hdu_list[-1]
            file_info = last_hdu.fileinfo()
            data_bytes = file_info["datSpan"] if isinstance(last_hdu, fits.CompImageHDU) else last_hdu.size
            require_file_length(path.stat().st_size, file_info["datLoc"] + data_bytes)
        yield hdu_list
