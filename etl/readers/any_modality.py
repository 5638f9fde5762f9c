"""Selection of the reader for a file whose modality is not known in advance."""

from collections.abc import Collection, Iterable
from pathlib import Path

from oddsky.etl.readers.discovery import FITS_SUFFIXES, get_format_suffix
from oddsky.etl.readers.images.fits_image import is_image, read_cutout
from oddsky.etl.readers.options import ImageOptions, ReadOptions
from oddsky.etl.readers.photometry.generic import read_photometry
from oddsky.etl.readers.spectra.dispatch import is_image_like_spectrum, read_spectra
from oddsky.schema.enums import Modality
from oddsky.schema.records import Source


def read_sources_of_any_modality(
    path: Path, modalities: Collection[Modality], options: ReadOptions, image_options: ImageOptions
) -> Iterable[Source]:
    """Read a file of spectra, a table of magnitudes or a ready-made cutout.

    Args:
        path: The file to read.
        modalities: The modalities that the caller accepts. They decide how an ambiguous file is read.
        options: Options for spectra and tables.
        image_options: Options for cutouts.

    Raises:
        ValueError: If the file is malformed, or its modality is not in `modalities`.
    """
    is_fits = get_format_suffix(path) in FITS_SUFFIXES
    if is_image_like_spectrum(path):
        _require_modality("spectrum", modalities)
    elif is_fits and is_image(path) and ("image" in modalities or "spectrum" not in modalities):
        _require_modality("image", modalities)
        return read_cutout(path, image_options)
    elif "spectrum" not in modalities:
        _require_modality("photometry", modalities)
        return read_photometry(path, options)
    try:
        return read_spectra(path, options)
    except ValueError:
        if "photometry" not in modalities:
            raise
        return read_photometry(path, options)


def _require_modality(modality: Modality, accepted_modalities: Collection[Modality]) -> None:
    if modality not in accepted_modalities:
        raise ValueError(
            f"the file holds {modality} data, and the survey's models are for "
            f"{' and '.join(sorted(accepted_modalities))}"
        )
