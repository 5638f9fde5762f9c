"""A simulated survey, written one tile at a time: GAMA files, KiDS catalogues and images, and a truth table.

Galaxies are about 11 arcseconds apart, far closer than on the real sky, to keep the images small.
"""

import csv
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from numpy.random import Generator

from oddsky.etl.coordinates import format_position_name
from oddsky.etl.simulation import images, photometry
from oddsky.etl.simulation.anomalous_spectra import SPECTRUM_ANOMALIES
from oddsky.etl.simulation.gama import Target, write_spectrum
from oddsky.etl.simulation.population import Galaxy, draw_galaxy
from oddsky.schema.exceptions import InvalidInputError
from oddsky.schema.records import Doubles

SOURCES_PER_TILE = 2_000
CELL_SIDE_PIXELS = 56  # each galaxy occupies one cell of a square grid
TILE_SPACING_DEGREES = 0.15
TILES_PER_ROW = 20
FIRST_TILE_RA, FIRST_TILE_DEC = 180.0, -0.5
ANOMALY_FRACTION = 0.01
PHOTOMETRIC_Z_SCATTER = 0.04  # relative to 1 + z
MAX_SOURCES = 2_000_000
GAMA_DIRECTORY, CATALOGUE_DIRECTORY, IMAGE_DIRECTORY = "gama", "kids/catalogues", "kids/images"
TRUTH_DECIMALS = 6


class _TruthEntry(NamedTuple):
    """The leading columns of the truth table, which has a row for each modality of each source."""

    survey: str
    name: str
    modality: str
    oddity: str | None
    counterpart: str | None


TRUTH_COLUMNS = (*_TruthEntry._fields, "ra", "dec", *(field.name for field in fields(Galaxy)))


@dataclass(frozen=True)
class _Tile:
    """The galaxies of one image, and their positions in pixels and degrees. GAMA's targets come first."""

    name: str
    side_pixels: int
    wcs: WCS
    galaxies: list[Galaxy]
    spectrum_indices: range
    source_names: list[str]
    x: Doubles
    y: Doubles
    ra: Doubles
    dec: Doubles


@dataclass(frozen=True)
class Simulation:
    """A simulated region of sky. Counts that are out of range raise InvalidInputError.

    Attributes:
        directory: The output directory.
        spectra: The number of GAMA spectra. They are those of the brightest galaxies.
        sources: The number of KiDS galaxies.
        seed: The random seed. The same seed gives byte-identical files.
    """

    directory: Path
    spectra: int
    sources: int
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.sources <= MAX_SOURCES:
            raise InvalidInputError(f"sources must be 1 to {MAX_SOURCES:,}, got {self.sources:,}.")
        if not 0 <= self.spectra <= self.sources:
            raise InvalidInputError(
                f"spectra must be 0 to {self.sources:,} (no more spectra than sources), got {self.spectra:,}."
            )

    @property
    def tile_indices(self) -> range:
        """The indices of the tiles."""
        return range(math.ceil(self.sources / SOURCES_PER_TILE))

    @property
    def truth_path(self) -> Path:
        """The path of the table of each source's true properties and injected anomalies."""
        return self.directory / "truth.csv"

    def write(self, tile_indices: Iterable[int] | None = None) -> None:
        """Write all files.

        Args:
            tile_indices: The tile indices, wrapped by a caller that reports progress. The default is all.

        Raises:
            InvalidInputError: If the output directory is not empty.
        """
        if self.directory.exists() and any(self.directory.iterdir()):
            raise InvalidInputError(f"{self.directory} is not empty. Choose a new or empty directory.")
        for subdirectory in (GAMA_DIRECTORY, CATALOGUE_DIRECTORY, IMAGE_DIRECTORY):
            (self.directory / subdirectory).mkdir(parents=True)
        with self.truth_path.open("w", newline="") as file:
            truth_writer = csv.DictWriter(file, TRUTH_COLUMNS)
            truth_writer.writeheader()
            for tile_index in tile_indices or self.tile_indices:
                rng = np.random.default_rng([self.seed, tile_index])
                tile = self._draw_tile(tile_index, rng)
                targets = self._write_spectra(tile, rng)
                colour_anomalies = self._write_catalogue(tile, rng)
                image_anomalies = self._write_image(tile, rng)
                truth_writer.writerows(_iter_truth_rows(tile, targets, colour_anomalies, image_anomalies))

    def _draw_tile(self, tile_index: int, rng: Generator) -> _Tile:
        start = min(tile_index * SOURCES_PER_TILE, self.sources)
        stop = min(start + SOURCES_PER_TILE, self.sources)
        spectrum_indices = range(start * self.spectra // self.sources, stop * self.spectra // self.sources)
        galaxies = [
            draw_galaxy(rng, is_in_gama=index < len(spectrum_indices)) for index in range(stop - start)
        ]
        x, y, side_pixels = _draw_positions(len(galaxies), rng)
        wcs = _build_wcs(tile_index, side_pixels)
        ra, dec = wcs.pixel_to_world_values(x, y)
        source_names = [f"SIM {format_position_name(*position)}" for position in zip(ra, dec, strict=True)]
        centre_ra, centre_dec = wcs.wcs.crval
        tile_name = f"SIM_{centre_ra:.2f}_{centre_dec:.2f}"
        return _Tile(tile_name, side_pixels, wcs, galaxies, spectrum_indices, source_names, x, y, ra, dec)

    def _write_spectra(self, tile: _Tile, rng: Generator) -> list[Target]:
        anomalies = _assign_anomalies(SPECTRUM_ANOMALIES, len(tile.spectrum_indices), rng)
        targets = list(map(Target, tile.galaxies, tile.spectrum_indices, tile.ra, tile.dec, anomalies))
        for target in targets:
            write_spectrum(self.directory / GAMA_DIRECTORY, target, rng)
        return targets

    def _write_catalogue(self, tile: _Tile, rng: Generator) -> list[str | None]:
        """Write the tile's KiDS catalogue, and return each galaxy's colour anomaly."""
        anomalies = _assign_anomalies(photometry.PHOTOMETRY_ANOMALIES, len(tile.galaxies), rng)
        columns = {
            "ID": tile.source_names,
            "KIDS_TILE": [tile.name] * len(tile.galaxies),
            "RAJ2000": tile.ra,
            "DECJ2000": tile.dec,
            **_simulate_measurements(tile.galaxies, anomalies, rng),
        }
        path = self.directory / CATALOGUE_DIRECTORY / f"{tile.name}_cat.fits"
        Table(columns, meta={"SIMULATE": True}).write(path)
        return anomalies

    def _write_image(self, tile: _Tile, rng: Generator) -> list[str | None]:
        """Write the tile's r-band image, and return each galaxy's image anomaly."""
        anomalies = _assign_anomalies(images.IMAGE_ANOMALIES, len(tile.galaxies), rng)
        image = np.zeros((tile.side_pixels, tile.side_pixels), np.float32)
        for x, y, galaxy, anomaly in zip(tile.x, tile.y, tile.galaxies, anomalies, strict=True):
            images.add_galaxy(image, x, y, galaxy, anomaly, rng)
        header = tile.wcs.to_header()
        header.update(SIMULATE=True, FILTER="r", PSF_FWHM=images.SEEING_ARCSEC, PSF_BETA=images.GAUSSIAN_BETA)
        path = self.directory / IMAGE_DIRECTORY / f"{tile.name}_r_sci.fits"
        fits.writeto(path, images.add_seeing_and_noise(image, rng), header)
        return anomalies


def _iter_truth_rows(
    tile: _Tile, targets: list[Target], colour_anomalies: list[str | None], image_anomalies: list[str | None]
) -> Iterator[dict[str, Any]]:
    for index, (galaxy, kids_name) in enumerate(zip(tile.galaxies, tile.source_names, strict=True)):
        specid = targets[index].specid if index < len(targets) else None
        entries = [
            _TruthEntry("kids", kids_name, "photometry", colour_anomalies[index], counterpart=specid),
            _TruthEntry("kids", kids_name, "image", image_anomalies[index], counterpart=specid),
        ]
        if specid:
            entries.append(_TruthEntry("gama", specid, "spectrum", targets[index].anomaly, kids_name))
        properties = asdict(galaxy) | {"ra": tile.ra[index], "dec": tile.dec[index]}
        rounded_properties = {column: round(value, TRUTH_DECIMALS) for column, value in properties.items()}
        for entry in entries:
            yield entry._asdict() | rounded_properties


def _draw_positions(galaxy_count: int, rng: Generator) -> tuple[Doubles, Doubles, int]:
    """Return x and y pixel positions, each in a different grid cell, and the side of the image in pixels."""
    cells_per_side = math.ceil(math.sqrt(galaxy_count))
    rows, columns = np.divmod(rng.permutation(cells_per_side**2)[:galaxy_count], cells_per_side)
    offsets_in_cell = rng.uniform(0.05, 0.95, (2, galaxy_count))
    margin = images.RENDER_RADIUS_PIXELS
    x, y = margin + CELL_SIDE_PIXELS * (np.array([columns, rows]) + offsets_in_cell)
    return x, y, cells_per_side * CELL_SIDE_PIXELS + 2 * margin


def _build_wcs(tile_index: int, side_pixels: int) -> WCS:
    row, column = divmod(tile_index, TILES_PER_ROW)
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
    wcs.wcs.crval = [
        FIRST_TILE_RA + TILE_SPACING_DEGREES * column,
        FIRST_TILE_DEC + TILE_SPACING_DEGREES * row,
    ]
    wcs.wcs.crpix = [(side_pixels + 1) / 2] * 2
    wcs.wcs.cdelt = np.array([-1, 1]) * images.PIXEL_SCALE_ARCSEC / 3600
    return wcs


def _assign_anomalies(anomaly_names: Iterable[str], galaxy_count: int, rng: Generator) -> list[str | None]:
    """Assign the names in round-robin order to ANOMALY_FRACTION of the galaxies, and None to the rest."""
    anomalies: list[str | None] = [None] * galaxy_count
    shuffled_names = rng.permutation(list(anomaly_names)).tolist()
    anomalous_indices = rng.permutation(galaxy_count)[: math.ceil(ANOMALY_FRACTION * galaxy_count)]
    for position, galaxy_index in enumerate(anomalous_indices):
        anomalies[galaxy_index] = shuffled_names[position % len(shuffled_names)]
    return anomalies


def _simulate_measurements(
    galaxies: list[Galaxy], anomalies: list[str | None], rng: Generator
) -> dict[str, Any]:
    """Return the measured columns of a KiDS catalogue, by column name."""
    magnitudes = np.array([photometry.compute_true_magnitudes(galaxy) for galaxy in galaxies])
    for index, anomaly in enumerate(anomalies):
        if anomaly:
            magnitudes[index] = photometry.PHOTOMETRY_ANOMALIES[anomaly](magnitudes[index], rng)
    z, radius = np.array([(galaxy.z, galaxy.radius) for galaxy in galaxies]).T
    gaap_columns = photometry.simulate_gaap_columns(magnitudes, radius, rng)
    photometric_z = z + PHOTOMETRIC_Z_SCATTER * (1 + z) * rng.standard_normal(len(z))
    return gaap_columns | {
        "MAG_AUTO": magnitudes[:, photometry.R_BAND_INDEX].astype(np.float32),
        "Z_B": np.maximum(0.01, photometric_z).round(2),
        "MASK": np.zeros(len(z), np.int16),
    }
