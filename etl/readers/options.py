"""User options that supply or override a file's metadata."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, get_args

from oddsky.etl.readers.catalogue_values import MAX_REDSHIFT, MIN_REDSHIFT
from oddsky.schema.exceptions import InvalidInputError, require_known
from oddsky.schema.records import MAX_CUTOUT_SIDE, Source
from oddsky.schema.spectral_lines import Medium

PathLike = str | os.PathLike[str]

MIN_CUTOUT_SIDE = 16
MAX_PSF_FWHM_ARCSEC = 60
MAX_PIXEL_SCALE_ARCSEC = 60
DECIMAL_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading spectra and tables. An invalid `z` or `medium` raises InvalidInputError.

    Attributes:
        columns: The column name to use for each role, such as `{"flux": "F_LAMBDA"}`.
        names_from_positions: Whether to name sources by their RA and Dec.
        medium: Whether wavelengths are in air or in vacuum.
        units: A unit for each role or column name. It overrides the unit in the file.
        z: The redshift of every spectrum.
        redshift_rows: The rows of a redshift table, by spectrum name or file stem.
        rest_frame: Whether wavelengths have been divided by 1 + z.
        reader: The name of a specutils format, which bypasses format identification.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    names_from_positions: bool = False
    medium: Medium | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    z: float | None = None
    redshift_rows: Mapping[str, Source] = field(default_factory=dict)
    rest_frame: bool = False
    reader: str | None = None

    def __post_init__(self) -> None:
        if self.z is not None and not MIN_REDSHIFT < self.z < MAX_REDSHIFT:
            raise InvalidInputError(
                f"z must be between {MIN_REDSHIFT} and {MAX_REDSHIFT} (exclusive), got {self.z}."
            )
        if self.medium is not None:
            require_known("medium", self.medium, get_args(Medium))


@dataclass(frozen=True)
class ImageOptions:
    """Options for reading images. A value that is out of range raises InvalidInputError.

    Attributes:
        size: The side of every cutout, in pixels. By default it adapts to each galaxy.
        psf: The PSF's FWHM in arcseconds, or the path of a PSF image.
        weights: The path of an inverse-variance map.
        errors: The path of a map of 1-sigma errors, as an alternative to `weights`.
        pixel_scale: Arcseconds per pixel, for ready-made cutouts that have no WCS.
    """

    size: int | None = None
    psf: float | Path | None = None
    weights: Path | None = None
    errors: Path | None = None
    pixel_scale: float | None = None

    @classmethod
    def from_arguments(
        cls,
        size: int | None = None,
        psf: float | PathLike | None = None,
        weights: PathLike | None = None,
        errors: PathLike | None = None,
        pixel_scale: float | None = None,
    ) -> Self:
        """Build options from CLI or API arguments, expanding `~`. A numeric `psf` string is a FWHM."""
        parsed_psf = float(str(psf)) if DECIMAL_PATTERN.fullmatch(str(psf)) else _expand_path(psf)
        return cls(size, parsed_psf, _expand_path(weights), _expand_path(errors), pixel_scale)

    def __post_init__(self) -> None:
        if self.size is not None and not MIN_CUTOUT_SIDE <= self.size <= MAX_CUTOUT_SIDE:
            raise InvalidInputError(
                f"size must be {MIN_CUTOUT_SIDE} to {MAX_CUTOUT_SIDE} pixels, got {self.size}."
            )
        if isinstance(self.psf, int | float) and not 0 < self.psf <= MAX_PSF_FWHM_ARCSEC:
            raise InvalidInputError(
                f"psf must be a FWHM above 0 and at most {MAX_PSF_FWHM_ARCSEC} arcseconds, got {self.psf}."
            )
        if self.pixel_scale is not None and not 0 < self.pixel_scale <= MAX_PIXEL_SCALE_ARCSEC:
            raise InvalidInputError(
                f"pixel_scale must be above 0 and at most {MAX_PIXEL_SCALE_ARCSEC} arcseconds, "
                f"got {self.pixel_scale}."
            )
        if self.weights and self.errors:
            raise InvalidInputError(
                f"Pass weights or errors, not both; got {self.weights} and {self.errors}."
            )


def _expand_path(path: object) -> Path | None:
    return None if path is None else Path(str(path)).expanduser()
