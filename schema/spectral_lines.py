"""Spectral line lists and the vacuum-to-air conversion. Wavelengths are in angstroms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # query commands read the line names, and must not import NumPy
    import numpy as np
    from numpy.typing import NDArray

Medium = Literal["air", "vacuum"]

# The common photometric bands, from blue to red.
BANDS = ("fuv", "nuv", "u", "b", "g", "v", "r", "i", "z", "y", "j", "h", "k", "ks", "w1", "w2", "w3", "w4")

SPEED_OF_LIGHT_KM_S = 299_792.458  # km/s
# The formula has poles in the far ultraviolet, so the refractive index is constant below this wavelength.
MIN_AIR_WAVELENGTH = 2000.0


class Line(NamedTuple):
    """A spectral line.

    Attributes:
        label: The name to display.
        wavelength: The rest wavelength in air, in angstroms.
    """

    label: str
    wavelength: float


# In order of importance, for a figure that cannot fit every label.
_ALPHA, _GAMMA = "\N{GREEK SMALL LETTER ALPHA}", "\N{GREEK SMALL LETTER GAMMA}"
LINES = tuple(Line(*pair) for pair in (
    (f"H{_ALPHA}", 6562.8), ("[O III]", 5006.8), ("Hβ", 4861.3), ("[O II]", 3727.4), ("[S II]", 6716.4),
    ("Ca K", 3933.7), ("Hδ", 4101.7), (f"H{_GAMMA}", 4340.5), ("Mg b", 5175.4), ("Na D", 5892.9),
    ("[O I]", 6300.3), ("[N II]", 6583.4), ("Ca H", 3968.5), ("G band", 4304.4), ("[O III]", 4958.9),
    ("[S II]", 6730.8), ("Mg II", 2798.8), ("C III]", 1908.1), ("C IV", 1549.0), (f"Ly{_ALPHA}", 1215.3),
))  # fmt: skip

# The lines in the view `lines`, keyed by the prefix of their column names.
MEASURED_LINES = {
    "oii": Line("[O II]", 3727.4),
    "h_beta": Line("H-beta", 4861.3),
    "oiii": Line("[O III]", 5006.8),
    "oi": Line("[O I]", 6300.3),
    "h_alpha": Line("H-alpha", 6562.8),
    "nii": Line("[N II]", 6583.4),
    "sii_6716": Line("[S II]", 6716.4),
    "sii_6731": Line("[S II]", 6730.8),
}
LINE_COLUMNS = (
    *(f"{line}_{quantity}" for line in MEASURED_LINES for quantity in ("flux", "error", "ew")), "line_fwhm",
    "peak_separation", "double_snr", "broad_h_alpha_flux", "broad_fwhm", "broad_snr", "h_delta_a",
    "h_delta_a_error", "d4000", "d4000_error",
)  # fmt: skip
# The subset of LINE_COLUMNS that survey teams also publish.
SURVEY_LINE_COLUMNS = (
    *(
        f"{line}_{quantity}"
        for line in ("h_beta", "oiii", "h_alpha", "nii")
        for quantity in ("flux", "error")
    ),
    "d4000",
)

# Emission lines that indicate an unusual galaxy and are not in LINES.
RARE_LINES = tuple(Line(*pair) for pair in (
    ("[Ne V]", 3425.9), ("[Fe VII]", 3758.9), ("[Ne III]", 3868.8), ("[O III]", 4363.2), ("He II", 4685.7),
    ("[N I]", 5199.1), ("[Fe XIV]", 5302.9), ("[Fe VII]", 5720.7), ("[N II]", 5754.6), ("He I", 5875.6),
    ("[Fe VII]", 6087.0), ("[Fe X]", 6374.5), ("[N II]", 6548.0), ("He I", 6678.2), ("[Ar III]", 7135.8),
    ("[O II]", 7325.0), ("[Fe XI]", 7891.8), ("O I", 8446.4), ("[S III]", 9068.6),
))  # fmt: skip

# The night sky's brightest lines: oxygen and sodium, then hydroxyl (Osterbrock et al. 1996).
AIRGLOW_WAVELENGTHS = (5577.3, 5890.0, 5895.9, 6300.3, 6363.8)
HYDROXYL_WAVELENGTHS = (
    6864.0, 6923.2, 7240.2, 7276.4, 7316.3, 7340.9, 7369.2, 7401.9, 7524.1, 7571.7, 7713.0, 7750.7, 7794.1,
    7821.5, 7853.2, 7913.7, 7964.6, 7993.3, 8025.7, 8280.3, 8299.0, 8344.6, 8382.4, 8399.2, 8415.2, 8430.2,
    8452.2, 8465.2, 8493.4, 8504.6, 8761.3, 8767.9, 8778.3, 8791.2, 8827.1, 8836.4, 8849.8, 8867.6, 8885.8,
    8903.1, 8919.6, 8943.4, 8958.1, 8988.4, 9001.3,
)  # fmt: skip


def vacuum_to_air(wavelength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert the vacuum `wavelength` in angstroms to standard air (IAU; Morton 2000, equation 8)."""
    wavenumber_squared = (1e4 / wavelength.clip(MIN_AIR_WAVELENGTH)) ** 2  # per square micrometre
    refractive_index = (
        1 + 8.34254e-5 + 2.406147e-2 / (130 - wavenumber_squared) + 1.5998e-4 / (38.9 - wavenumber_squared)
    )
    air_wavelength: NDArray[np.float64] = wavelength / refractive_index
    return air_wavelength
