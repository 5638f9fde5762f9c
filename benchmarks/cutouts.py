"""Cutout extraction from a simulated full-size KiDS tile, compared with a loop over astropy's Cutout2D."""

import hashlib
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS

from benchmarks.harness import SEED, Workspace, measure_seconds, print_result
from oddsky.etl.imaging.cutouts import extract_cutouts
from oddsky.etl.readers.images.fits_image import open_image
from oddsky.etl.readers.options import ImageOptions

WIDTH, HEIGHT, SIDE = 18_700, 20_000, 32
HEADER = {
    **{"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 185.0, "CRVAL2": -0.5, "PSF_FWHM": 0.7},
    **{"CRPIX1": WIDTH / 2, "CRPIX2": HEIGHT / 2, "CDELT1": -0.2 / 3600, "CDELT2": 0.2 / 3600},
}


def run_benchmark(workspace: Workspace) -> None:
    """Run each method in its own process, on a file in the page cache."""
    path, rng = workspace.directory / "tile.fits", np.random.default_rng(SEED)
    header = fits.PrimaryHDU(np.zeros((1, 1), "f4")).header
    header.update(HEADER, NAXIS1=WIDTH, NAXIS2=HEIGHT)
    with fits.StreamingHDU(str(path), header) as tile:
        for _ in range(HEIGHT // 500):
            tile.write(rng.random((500, WIDTH), "f4"))
    for count in (8_000, 100_000):
        ra, dec = WCS(header).pixel_to_world_values(*rng.uniform(0, [WIDTH - 1, HEIGHT - 1], (count, 2)).T)
        digests = set()
        for name, extract in (("oddsky", _extract_with_oddsky), ("Cutout2D", _extract_with_astropy)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                elapsed_seconds, megabytes, digest = pool.submit(
                    _measure_extraction, extract, path, ra, dec
                ).result()
            digests.add(digest)
            print_result(f"{count:,} stamps by {name}", f"{elapsed_seconds:.2f} s, {megabytes:.0f} MB")
        print_result("the same pixels", str(len(digests) == 1))
    path.unlink()


def _measure_extraction(extract, path: Path, ra, dec) -> tuple[float, float, bytes]:
    digests = [b""] * len(ra)

    def hash_cutouts() -> None:
        for index, pixels in extract(path, ra, dec):
            digests[index] = hashlib.md5(pixels.astype("f4", copy=False).tobytes()).digest()

    elapsed_seconds = measure_seconds(hash_cutouts)
    return elapsed_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, b"".join(digests)


def _extract_with_oddsky(path: Path, ra, dec):
    with open_image(path, ImageOptions()) as image:
        yield from ((index, cutout.pixels) for index, cutout in extract_cutouts(image, ra, dec, SIDE))


def _extract_with_astropy(path: Path, ra, dec):
    with fits.open(path) as hdus:
        wcs = WCS(hdus[0].header)
        for index, position in enumerate(SkyCoord(ra, dec, unit="deg")):
            yield index, Cutout2D(hdus[0].data, position, SIDE, wcs, "partial").data
