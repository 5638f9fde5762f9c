"""Parsing and formatting of positions, with astropy as the reference."""

import numpy as np
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st

from oddsky.etl.coordinates import format_position_name
from oddsky.etl.readers.tables.column import Column


@given(ra=st.floats(0, 359.99), dec=st.floats(-89.9, 89.9), separator=st.sampled_from([":", " ", None]))
def test_sexagesimal_positions_match_astropy(ra, dec, separator):
    format_options = {"sep": separator} if separator else {}
    text = SkyCoord(ra, dec, unit="deg").to_string("hmsdms", precision=5, **format_options)
    dec_start = max(text.find(" +"), text.find(" -"))
    [parsed_ra] = Column("ra", np.array([text[:dec_start]])).to_degrees(is_ra=True)
    [parsed_dec] = Column("dec", np.array([text[dec_start:]])).to_degrees(is_ra=False)
    np.testing.assert_allclose([parsed_ra, parsed_dec], [ra, dec], atol=1e-7)


@given(ra=st.floats(0, 359.999), dec=st.floats(-90, 90))
def test_position_name_encodes_position(ra, dec):
    name = format_position_name(ra, dec)
    name_position = SkyCoord(
        f"{name[1:3]}h{name[3:5]}m{name[5:11]}s {name[11:14]}d{name[14:16]}m{name[16:]}s"
    )
    assert name_position.separation(SkyCoord(ra, dec, unit="deg")).arcsec < 0.02
