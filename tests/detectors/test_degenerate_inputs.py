"""Degenerate surveys: every source is either ranked or excluded, and no number is NaN."""

from dataclasses import replace

import numpy as np
import pytest

from oddsky.schema.records import Cutout, Photometry, Source
from tests.factories.emission_line_spectra import STAR_FORMING_LINES, simulate_galaxy
from tests.helpers import fetch_rows, fetch_value, insert_sources

TYPICAL_COUNT = 60
RANKED_TYPICAL_QUERY = "SELECT count(*) FROM outliers WHERE name ~ '^[0-9]'"  # their names are numbers
NON_FINITE_REASON_QUERY = "SELECT name, reason FROM outliers WHERE reason ~ 'nan|inf'"


def replace_arrays(source, **arrays):
    fields = {name: np.float32(array) for name, array in arrays.items()}
    return replace(source, spectrum=replace(source.spectrum, **fields))


def create_degenerate_spectra():
    source = simulate_galaxy(STAR_FORMING_LINES, noise=0.1)
    flux, error = source.spectrum.flux, source.spectrum.error
    pixel = np.arange(len(flux))
    sources_by_name = {
        "no z": replace(source, z=None, z_is_photometric=None),
        "high z": replace(source, z=15.0),
        "negative z": replace(source, z=-0.5),
        "blank": replace_arrays(source, flux=np.full_like(flux, np.nan)),
        "zero": replace_arrays(source, flux=np.zeros_like(flux)),
        "constant": replace_arrays(source, flux=np.ones_like(flux)),
        "negative": replace_arrays(source, flux=-flux),
        "short": replace_arrays(source, flux=np.where(pixel < 80, flux, np.nan)),
        "gaps": replace_arrays(source, flux=np.where(pixel // 400 % 2, flux, np.nan)),
        "tiny errors": replace_arrays(source, error=1e-30 * error),
        "huge errors": replace_arrays(source, error=1e20 * error),
        "huge line": replace_arrays(source, flux=flux + 1e12 * np.exp(-0.5 * ((pixel - 2000) / 5) ** 2)),
    }
    return [replace(source, name=name) for name, source in sources_by_name.items()]


@pytest.mark.parametrize(
    ("redshifts", "seeds"),
    [
        pytest.param(np.linspace(0.05, 0.3, TYPICAL_COUNT), range(TYPICAL_COUNT), id="varied"),
        pytest.param([0.1] * TYPICAL_COUNT, [0] * TYPICAL_COUNT, id="identical"),
        pytest.param(np.linspace(2, 2.5, TYPICAL_COUNT), range(TYPICAL_COUNT), id="distant"),
    ],
)
def test_degenerate_spectra_are_ranked_or_excluded(catalogue, redshifts, seeds):
    lines = STAR_FORMING_LINES | {1549: 30, 1909: 15}
    sources = [
        simulate_galaxy(lines, z, noise=0.1, name=str(index), seed=seed)
        for index, (z, seed) in enumerate(zip(redshifts, seeds, strict=True))
    ]
    insert_sources(catalogue, "simulated", [*sources, *create_degenerate_spectra()])
    [run] = catalogue.detect("spectrum_residual")
    assert fetch_value(catalogue, RANKED_TYPICAL_QUERY) >= 58
    assert run["ranked"] + fetch_value(catalogue, "SELECT count(*) FROM excluded") == 72
    assert fetch_rows(catalogue, NON_FINITE_REASON_QUERY) == []
    assert fetch_value(catalogue, "SELECT reason FROM excluded WHERE name = 'no z'") == "no redshift"


@pytest.mark.parametrize("side", [16, 33])
def test_degenerate_cutouts_are_ranked_or_excluded(catalogue, side):
    rng, centre = np.random.default_rng(0), side // 2
    y, x = np.indices((side, side)) - centre
    profile = 30 * np.exp(-np.hypot(x, y) / 2)
    images = {
        str(i): rng.uniform(0.2, 2) * profile + rng.normal(size=profile.shape) for i in range(TYPICAL_COUNT)
    }
    images |= {
        "blank": np.zeros_like(profile),
        "noise": rng.normal(size=profile.shape),
        "noiseless": profile,
        "negative": -images["0"],
        "clipped": np.minimum(profile**3, 1_000) + rng.normal(size=profile.shape),
        "edge": np.where(x > 2, np.nan, images["0"]),
        "huge pixel": images["0"] + np.where((x == 4) & (y == 4), 1e30, 0),
    }
    cd_arcsec = np.diag([-0.2, 0.2])
    sources = [
        Source(name, image=Cutout(np.float32(pixels), centre, centre, cd_arcsec))
        for name, pixels in images.items()
    ]
    insert_sources(catalogue, "simulated", sources)
    catalogue.detect("image_residual")
    assert fetch_value(catalogue, RANKED_TYPICAL_QUERY) >= 59
    assert fetch_rows(catalogue, NON_FINITE_REASON_QUERY) == []
    flags = dict(fetch_rows(catalogue, "SELECT name, split_part(reason, ':', 1) FROM excluded"))
    assert (flags["clipped"], flags["edge"], flags["blank"]) == ("saturation", "edge", "edge")


@pytest.mark.parametrize(("bands", "expected_excluded"), [("gr", {"0", "1"}), ("ugri", {"1"})])
def test_incomplete_magnitudes_are_ranked_or_excluded(catalogue, bands, expected_excluded):
    magnitudes = np.float32(np.random.default_rng(0).normal(20, 0.1, (40, len(bands))))
    magnitudes[0, 0], magnitudes[1], magnitudes[2, 0] = np.nan, np.nan, 17
    sources = [Source(str(i), photometry=Photometry(tuple(bands), row)) for i, row in enumerate(magnitudes)]
    insert_sources(catalogue, "simulated", sources)
    catalogue.detect("photometry_isolation")
    assert {name for (name,) in fetch_rows(catalogue, "SELECT name FROM excluded")} == expected_excluded
    [(name, reason)] = fetch_rows(catalogue, "SELECT name, reason FROM outliers WHERE rank = 1")
    colour, offset, description = reason.split(" ", 2)
    assert (name, colour, description) == ("2", "-".join(bands[:2]), "mag bluer than similar sources")
    assert float(offset) == pytest.approx(3, abs=0.3)
