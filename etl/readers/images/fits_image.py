"""Reading FITS images, with their WCS, error map and PSF."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from astropy.io import fits
from astropy.wcs import WCS

from oddsky.etl.imaging.cutouts import convert_to_cutout
from oddsky.etl.imaging.image import ARCSEC_PER_DEGREE, Image
from oddsky.etl.readers.discovery import get_file_stem
from oddsky.etl.readers.fits import open_fits
from oddsky.etl.readers.options import ImageOptions
from oddsky.schema.exceptions import InvalidInputError
from oddsky.schema.records import Source

# The exponents that convert a map's values to 1-sigma errors.
SIGMA_EXPONENT, VARIANCE_EXPONENT, WEIGHT_EXPONENT = 1.0, 0.5, -0.5
ERROR_EXPONENTS_BY_EXTENSION = {
    **dict.fromkeys(("ERR", "ERROR", "SIGMA", "RMS"), SIGMA_EXPONENT),
    **dict.fromkeys(("VAR", "VARIANCE"), VARIANCE_EXPONENT),
    **dict.fromkeys(("WEIGHT", "WHT", "IVAR", "INVVAR"), WEIGHT_EXPONENT),
}
AUXILIARY_EXTENSIONS = (*ERROR_EXPONENTS_BY_EXTENSION, "PSF")
# Substitutions that derive a weight map's file name from its image's: KiDS's convention, then SWarp's.
WEIGHT_FILENAME_SUBSTITUTIONS = ((r"_sci(?=\.fit)", "_wei"), (r"(?=\.fit)", ".weight"))
MAX_IMAGE_SIDE = 200_000


class _Chip(NamedTuple):
    """A science image, and its auxiliary HDUs (such as errors) by extension name."""

    hdu: Any
    wcs: WCS
    auxiliary_hdus: dict[str, Any]


@contextmanager
def open_images(path: Path, options: ImageOptions) -> Iterator[list[Image]]:
    """Open a FITS file's first image, and each later one that covers different sky, such as a mosaic's chips.

    Args:
        path: The file to open.
        options: Its weights, errors and PSF override those in the file or next to it.

    Raises:
        ValueError: If there is no image, an image has neither a WCS nor `options.pixel_scale`, or the
            error maps do not match the images.
    """
    with ExitStack() as exit_stack:

        def open_auxiliary_file(auxiliary_path: Path) -> list[Any]:
            try:
                return _require_image_hdus(exit_stack.enter_context(open_fits(auxiliary_path)))
            except (OSError, ValueError) as error:
                raise ValueError(f"{auxiliary_path}: {getattr(error, 'strerror', None) or error}") from error

        chips = _group_into_chips(exit_stack.enter_context(open_fits(path)))
        if error_path := options.errors or options.weights or _find_weight_file(path):
            error_hdus = open_auxiliary_file(error_path)
            if len(error_hdus) < len(chips):
                raise ValueError(
                    f"the file has {len(chips)} chips, but {error_path} has only {len(error_hdus)} maps"
                )
            exponent = SIGMA_EXPONENT if options.errors else WEIGHT_EXPONENT
            error_maps = [(hdu, exponent) for hdu in error_hdus[: len(chips)]]
        else:
            error_maps = [_find_error_extension(chip) for chip in chips]
        psf = open_auxiliary_file(options.psf)[0].data if isinstance(options.psf, Path) else options.psf
        yield [
            _build_image(chip, error_hdu, error_exponent, psf, options.pixel_scale)
            for chip, (error_hdu, error_exponent) in zip(chips, error_maps, strict=True)
        ]


@contextmanager
def open_image(path: Path, options: ImageOptions) -> Iterator[Image]:
    """Open the first of the images that `open_images` finds for `path` and `options`."""
    with open_images(path, options) as images:
        yield images[0]


def read_cutout(path: Path, options: ImageOptions) -> list[Source]:
    """Return the single source at the centre of a ready-made cutout, named after its file.

    Args:
        path: The cutout's file.
        options: As for `open_images`. `options.size` crops or pads the cutout.

    Raises:
        ValueError: If the image is invalid, or too large for a cutout.
    """
    ra = dec = None
    with open_image(path, options) as image:
        cutout = convert_to_cutout(image)
        if image.has_celestial_wcs:
            ra, dec, _ = image.compute_enclosing_cone()
    if options.size:
        cutout = cutout.extract_window(options.size)
    return [Source(get_file_stem(path), ra=ra, dec=dec, image=cutout)]


def is_image(path: Path) -> bool:
    """Return whether `path` is a complete FITS file that contains a two-dimensional image."""
    try:
        with open_fits(path) as hdu_list:
            return any(map(_is_image_hdu, hdu_list))
    except (OSError, ValueError, EOFError):
        return False


def filter_auxiliary_files(paths: Sequence[Path], options: ImageOptions) -> list[Path]:
    """Return `paths` without the weight maps of the other files, and without the files named in `options`.

    Raises:
        InvalidInputError: If `options` names a weight or error map, and several images remain.
    """
    candidates = (options.psf, options.weights, options.errors, *map(_find_weight_file, paths))
    auxiliary_paths = {path.resolve() for path in candidates if isinstance(path, Path)}
    image_paths = [path for path in paths if path.resolve() not in auxiliary_paths]
    error_path = options.weights or options.errors
    if error_path and len(image_paths) > 1:
        raise InvalidInputError(
            f"The weight or error map {error_path} applies to one image, got {len(image_paths)} images. "
            "Ingest each image separately."
        )
    return image_paths


def _build_image(
    chip: _Chip, error_hdu: Any, error_exponent: float, psf: Any, pixel_scale: float | None
) -> Image:
    if error_hdu is not None and error_hdu.shape != chip.hdu.shape:
        raise ValueError(
            f"the weight or error map must have the image's shape {chip.hdu.shape}, got {error_hdu.shape}"
        )
    if psf is None and "PSF" in chip.auxiliary_hdus:
        psf = chip.auxiliary_hdus["PSF"].data
    wcs = chip.wcs.celestial if chip.wcs.has_celestial else _build_nominal_wcs(pixel_scale)
    return Image(chip.hdu, wcs, error_hdu, error_exponent, psf, chip.wcs.has_celestial)


def _find_error_extension(chip: _Chip) -> tuple[Any, float]:
    """Return the chip's error HDU (or None), and the exponent that converts it to 1-sigma errors."""
    for extension, exponent in ERROR_EXPONENTS_BY_EXTENSION.items():
        if extension in chip.auxiliary_hdus:
            return chip.auxiliary_hdus[extension], exponent
    return None, SIGMA_EXPONENT


def _group_into_chips(hdu_list: fits.HDUList) -> list[_Chip]:
    chips: list[_Chip] = []
    for hdu in _require_image_hdus(hdu_list):
        if max(hdu.shape) > MAX_IMAGE_SIDE:
            raise ValueError(
                f"a side of {max(hdu.shape):,} pixels is over an image's limit of {MAX_IMAGE_SIDE:,}. "
                "Split the image"
            )
        if not chips or hdu.name not in AUXILIARY_EXTENSIONS:
            wcs = WCS(hdu.header, hdu_list)
            if not chips or _is_new_sky_region(hdu, wcs, chips):
                chips.append(_Chip(hdu, wcs, {}))
                continue
        # If all science images come first, their auxiliary HDUs follow in the same order.
        parent_chip = next((chip for chip in chips if hdu.name not in chip.auxiliary_hdus), chips[-1])
        parent_chip.auxiliary_hdus[hdu.name] = hdu
    return chips


def _is_new_sky_region(hdu: Any, wcs: WCS, chips: list[_Chip]) -> bool:
    """Return whether the centre of `hdu` is outside all `chips`, unlike that of a mask or another band."""
    if not (wcs.has_celestial and chips[0].wcs.has_celestial):
        return False
    centre = wcs.celestial.pixel_to_world(hdu.shape[1] / 2, hdu.shape[0] / 2)
    for chip in chips:
        x, y = chip.wcs.celestial.world_to_pixel(centre)
        height, width = chip.hdu.shape
        if 0 <= x < width and 0 <= y < height:
            return False
    return True


def _build_nominal_wcs(pixel_scale: float | None) -> WCS:
    """Return a WCS with north up, east left, and `pixel_scale` arcseconds per pixel."""
    if pixel_scale is None:
        raise ValueError(
            "the image has no celestial WCS, so sources cannot be located on it. "
            "If it is a ready-made cutout, name the file after its source and set --pixel-scale"
        )
    step_degrees = pixel_scale / ARCSEC_PER_DEGREE
    return WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -step_degrees, "CDELT2": step_degrees})


def _find_weight_file(image_path: Path) -> Path | None:
    for pattern, replacement in WEIGHT_FILENAME_SUBSTITUTIONS:
        weight_path = image_path.with_name(re.sub(pattern, replacement, image_path.name, count=1))
        if weight_path != image_path and weight_path.exists():
            return weight_path
    return None


def _is_image_hdu(hdu: Any) -> bool:
    return bool(hdu.is_image and len(hdu.shape) == 2)


def _require_image_hdus(hdu_list: fits.HDUList) -> list[Any]:
    image_hdus = list(filter(_is_image_hdu, hdu_list))
    if not image_hdus:
        raise ValueError("this FITS file contains no two-dimensional image")
    return image_hdus
