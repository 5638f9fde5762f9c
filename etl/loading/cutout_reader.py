"""Reads image files as sources with cutouts, using the positions that a survey has stored."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from oddsky.etl.imaging.cutouts import extract_cutouts
from oddsky.etl.imaging.image import Image
from oddsky.etl.loading.merge import SAME_OBJECT_RADIUS_ARCSEC, ConflictError
from oddsky.etl.loading.source_writer import format_origin
from oddsky.etl.readers.images.fits_image import open_images, read_cutout
from oddsky.etl.readers.options import ImageOptions
from oddsky.schema.checksums import compute_data_checksum
from oddsky.schema.db.connection import Connection
from oddsky.schema.records import Cutout, Source

SOURCES_IN_CONE_QUERY = """
    SELECT name, ra, dec, origin, checksum,
           (SELECT count(*) FROM unnest(pixels) AS pixel WHERE pixel <> 0 AND abs(pixel) < 'Infinity')
    FROM cone(%s, %s, %s)
    JOIN (SELECT survey, name, image_checksum FROM store.source) AS source USING (survey, name)
    LEFT JOIN store.cutout ON checksum = image_checksum
    WHERE survey = %s
"""


class _StoredSource(NamedTuple):
    """A row of SOURCES_IN_CONE_QUERY. The last three fields describe the stored cutout, if there is one."""

    name: str
    ra: float
    dec: float
    origin: str | None
    checksum: bytes
    covered_pixel_count: int


class _Extraction(NamedTuple):
    source: _StoredSource
    cutout: Cutout


@dataclass(frozen=True)
class CutoutReader:
    """Provides the readers that load images into one survey.

    Attributes:
        connection: An open connection.
        survey: The survey's name.
        options: The cutouts' size, PSF and weights.
        replace: Whether a cutout replaces one that an earlier ingest stored.
    """

    connection: Connection
    survey: str
    options: ImageOptions
    replace: bool = False
    _loaded_names: set[str] = field(default_factory=set)

    @cached_property
    def has_catalogue(self) -> bool:
        """Whether, at first access, the survey had sources that did not come from ready-made cutouts."""
        query = """SELECT FROM sources
                   WHERE survey = %s AND (has_spectrum OR has_photometry OR NOT has_cutout) LIMIT 1"""
        return self.connection.execute(query, [self.survey]).fetchone() is not None

    def extract_from_image(
        self, path: Path, origin: str | None = None, names: Collection[str] | None = None
    ) -> Iterator[Source]:
        """Yield each stored source that lies on an image.

        A source gets the new cutout only if that has more observed pixels than its stored one.

        Args:
            path: A FITS image or mosaic. If it has no WCS, it is read as a ready-made cutout.
            origin: The origin to compare with stored cutouts. The default is the absolute path.
            names: The sources to extract, or None for all.

        Raises:
            ConflictError: If a cutout differs from the one stored from this origin, unless replacing.
        """
        with open_images(path, self.options) as images:
            if not images[0].has_celestial_wcs:
                yield from self.read_ready_made(path)
                return
            extractions: Iterable[_Extraction] = (
                extraction for image in images for extraction in self._extract_cutouts(image, names)
            )
            if len(images) > 1:
                # A mosaic's chips may overlap, so keep each source's cutout with the best coverage.
                by_coverage = sorted(
                    extractions, key=lambda extraction: extraction.cutout.covered_pixel_count
                )
                extractions = {extraction.source.name: extraction for extraction in by_coverage}.values()
            origin = origin or format_origin(path)
            for stored, cutout in extractions:
                if stored.origin == origin:
                    self._check_conflict(stored.name, cutout, stored.checksum)
                pixel_threshold = 0 if self._may_replace(stored.name) else stored.covered_pixel_count
                if cutout.covered_pixel_count > pixel_threshold:
                    self._loaded_names.add(stored.name)
                    yield Source(stored.name, image=cutout)
                elif stored.covered_pixel_count:
                    yield Source(stored.name)  # counted as unchanged

    def read_ready_made(self, path: Path) -> list[Source]:
        """Return the one source of the ready-made cutout in `path`.

        Raises:
            ConflictError: If the source has another cutout, unless replacing.
            ValueError: If the survey has a catalogue, and the file has neither a WCS nor a stored name.
        """
        [source] = read_cutout(path, self.options)
        assert source.image
        query = """SELECT image_checksum, separation_arcsec(ra, dec, %s, %s) > %s FROM store.source
                   WHERE (survey, name) = (%s, %s)"""
        parameters = [source.ra, source.dec, SAME_OBJECT_RADIUS_ARCSEC, self.survey, source.name]
        stored_row = self.connection.execute(query, parameters).fetchone()
        if stored_row is None and source.ra is None and self.has_catalogue:
            raise ValueError(f"the file has no WCS, and the survey has no source called {source.name}")
        checksum, is_another_object = stored_row or (None, False)
        if checksum and not is_another_object:  # the loader reports a conflict of positions
            self._check_conflict(source.name, source.image, checksum)
        self._loaded_names.add(source.name)
        return [source]

    def _extract_cutouts(self, image: Image, names: Collection[str] | None) -> Iterator[_Extraction]:
        rows = self.connection.execute(SOURCES_IN_CONE_QUERY, [*image.compute_enclosing_cone(), self.survey])
        sources = [
            source for source in map(_StoredSource._make, rows) if names is None or source.name in names
        ]
        if not sources:
            return
        ra, dec = [source.ra for source in sources], [source.dec for source in sources]
        for index, cutout in extract_cutouts(image, ra, dec, self.options.size):
            yield _Extraction(sources[index], cutout)

    def _may_replace(self, name: str) -> bool:
        return self.replace and name not in self._loaded_names

    def _check_conflict(self, name: str, cutout: Cutout, stored_checksum: bytes) -> None:
        if not self._may_replace(name) and compute_data_checksum(cutout) != stored_checksum:
            raise ConflictError(name, "another cutout")
