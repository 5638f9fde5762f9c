"""The round trip from a pixel mask to a flag, and then to a masked spectrum."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsky.detectors.flags import Flag, mask_pixels
from oddsky.schema.records import Source, Spectrum


@given(st.lists(st.booleans(), min_size=2, max_size=40))
def test_mask_pixels_masks_exactly_the_flagged_pixels_in_a_copy(is_flagged):
    flux = np.ones(len(is_flagged), np.float32)
    source = Source("a", spectrum=Spectrum(flux, flux, "air", start=5000, step=1))
    masked_source = mask_pixels(source, [Flag.from_mask("x", 0, "", np.array(is_flagged))])
    assert np.isnan(masked_source.spectrum.flux).tolist() == is_flagged
    assert np.isfinite(flux).all()
