"""The cone search."""

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from hypothesis import example, given
from hypothesis import strategies as st

from oddsky.api import OddskyError, connect
from oddsky.schema.records import Source
from tests.helpers import fetch_rows, insert_sources


@pytest.fixture(scope="module")
def all_sky_catalogue(create_database):
    """A catalogue and its coordinates: uniform on the sky, with clusters at both poles and across RA 0."""
    rng = np.random.default_rng(0)
    ra = np.r_[rng.uniform(0, 360, 4000), rng.normal(0, 0.05, 1000) % 360, 0, 0, 123]
    polar_dec = (90 - rng.exponential(0.05, 1000)) * rng.choice([-1, 1], 1000)
    dec = np.r_[
        np.degrees(np.arcsin(rng.uniform(-1, 1, 3000))), polar_dec, rng.normal(30, 0.05, 1000), 30, 90, -90
    ]
    with connect(create_database()) as catalogue:
        sources = [
            Source(str(index), ra=source_ra, dec=source_dec)
            for index, (source_ra, source_dec) in enumerate(zip(ra.tolist(), dec.tolist(), strict=True))
        ]
        insert_sources(catalogue, "sky", [*sources, Source("nowhere")])
        yield catalogue, SkyCoord(ra, dec, unit="deg")


def build_float_strategy(minimum, maximum):
    return st.decimals(minimum, maximum, places=9).map(float)


@given(
    ra=build_float_strategy(-360, 360),
    dec=build_float_strategy(-90, 90),
    radius_arcsec=build_float_strategy(0, 200_000),
)
@example(ra=0, dec=30, radius_arcsec=200)
@example(ra=359.98, dec=30.01, radius_arcsec=200)
@example(ra=360, dec=30, radius_arcsec=100)
@example(ra=0, dec=90, radius_arcsec=150)
@example(ra=77, dec=-90, radius_arcsec=150)
@example(ra=200, dec=89.97, radius_arcsec=200)
@example(ra=359, dec=-89.95, radius_arcsec=170)
@example(ra=10, dec=10, radius_arcsec=700_000)
def test_cone_matches_astropy(all_sky_catalogue, ra, dec, radius_arcsec):
    catalogue, positions = all_sky_catalogue
    separation = positions.separation(SkyCoord(ra, dec, unit="deg")).arcsec
    matches = catalogue.cone(ra, dec, radius_arcsec)
    indices = np.array(matches["name"], int)
    boundary_indices = set(np.flatnonzero(np.abs(separation - radius_arcsec) < 1e-6))
    assert len(set(indices)) == len(indices)
    assert (
        set(indices) - boundary_indices == set(np.flatnonzero(separation <= radius_arcsec)) - boundary_indices
    )
    np.testing.assert_allclose(matches["separation_arcsec"], separation[indices], atol=1e-6)
    assert (np.diff(matches["separation_arcsec"]) >= 0).all()


def test_cone_converts_quantities(all_sky_catalogue):
    catalogue, _ = all_sky_catalogue
    assert (
        len(catalogue.cone(24 * units.hourangle, 30, 2 * units.arcmin)) == len(catalogue.cone(0, 30, 120)) > 0
    )


def test_small_cone_uses_zone_index(all_sky_catalogue):
    catalogue, _ = all_sky_catalogue
    plan = "\n".join(line for (line,) in fetch_rows(catalogue, "EXPLAIN SELECT * FROM cone(10, 10, 60)"))
    assert "source_zone_ra" in plan


@pytest.mark.parametrize("arguments", [(0, 91, 1), (0, 0, -1), (np.nan, 0, 1), (0, 0, np.nan)])
def test_invalid_cone_is_rejected(all_sky_catalogue, arguments):
    catalogue, _ = all_sky_catalogue
    with pytest.raises(OddskyError, match="is not a cone"):
        catalogue.cone(*arguments)
