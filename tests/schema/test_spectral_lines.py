"""The conversion from vacuum to air wavelengths."""

import numpy as np

from oddsky.schema.spectral_lines import vacuum_to_air


def test_vacuum_to_air_matches_sdss_line_list():
    """Convert H-beta, [O III] and H-alpha."""
    air_wavelengths = vacuum_to_air(np.array([4862.721, 5008.239, 6564.614]))
    np.testing.assert_allclose(air_wavelengths, [4861.363, 5006.843, 6562.801], atol=0.002)
