"""Simulated stamps with known shapes, rendered by GalSim, which shares no code with oddsky's decoder."""

from dataclasses import dataclass

import galsim
import numpy as np
from astropy.table import Table

from oddsky.schema.records import Cutout, Source

PIXEL_ARCSEC = 0.2
FOLDED_NOISE_SIGMA = 0.09  # D'Addona et al. 2020, on a peak of 1
MOFFAT_BETA = 3.5
SERSIC_INDICES = np.geomspace(0.7, 5, 40)  # GalSim tabulates each index, which takes longer than drawing


@dataclass(frozen=True)
class StampSet:
    """The KiDS paper's synthetic images and their true parameters, whose ranges it does not give."""

    sources: list[Source]
    truth: Table

    @classmethod
    def from_profile(cls, profile: str, count: int, seed: int, side: int = 64) -> "StampSet":
        """Render galaxies under seeing of 0.6 to 0.9 arcsec, with east to the left.

        Args:
            profile: `exponential`, `sersic` or `bulge_disk`.
            count: The number of stamps.
            seed: The random seed.
            side: A stamp's side, in pixels.
        """
        rng = np.random.default_rng(seed)
        truth = Table(
            {
                "radius": side * PIXEL_ARCSEC * np.exp(rng.uniform(*np.log([0.05, 0.19]), count)),
                "axis_ratio": rng.uniform(0.3, 0.9, count),
                "position_angle": rng.uniform(0, 180, count),
                "sersic_index": np.ones(count)
                if profile == "exponential"
                else rng.choice(SERSIC_INDICES, count),
                "bulge_fraction": rng.uniform(0.05, 0.6, count) * (profile == "bulge_disk"),
                "fwhm": rng.uniform(0.6, 0.9, count),
            }
        )
        return cls(
            [_render_source(f"sim{index:05}", row, profile, side, rng) for index, row in enumerate(truth)],
            truth,
        )

    def compute_errors(self, fitted: dict[str, np.ndarray]) -> dict[str, float]:
        """Return the median errors of `fitted`: relative for radius and index, in degrees for the angle."""
        angle_error = (fitted["position_angle"] - self.truth["position_angle"] + 90) % 180 - 90
        errors = {name: fitted[name] / self.truth[name] - 1 for name in ("radius", "sersic_index")}
        errors |= {
            name: fitted[name] - self.truth[name]
            for name in ("axis_ratio", "bulge_fraction")
            if name in fitted
        }
        return {
            name: float(np.median(np.abs(error)))
            for name, error in (errors | {"position_angle": angle_error}).items()
        }


def _render_source(name: str, row: Table.Row, profile: str, side: int, rng: np.random.Generator) -> Source:
    def create_component(index: float, radius: float, axis_ratio: float) -> galsim.GSObject:
        circular_profile = galsim.Sersic(index, half_light_radius=radius * np.sqrt(axis_ratio))
        return circular_profile.shear(q=axis_ratio, beta=(90 + row["position_angle"]) * galsim.degrees)

    galaxy = create_component(
        1 if profile == "bulge_disk" else row["sersic_index"], row["radius"], row["axis_ratio"]
    )
    if bulge_fraction := row["bulge_fraction"]:
        bulge = create_component(
            row["sersic_index"], rng.uniform(0.15, 0.4) * row["radius"], (1 + row["axis_ratio"]) / 2
        )
        galaxy = (1 - bulge_fraction) * galaxy + bulge_fraction * bulge
    offset = rng.uniform(-0.5, 0.5, 2)
    convolved = galsim.Convolve(
        galaxy, galsim.Moffat(MOFFAT_BETA, fwhm=row["fwhm"]), gsparams=galsim.GSParams(folding_threshold=0.02)
    )
    # A PSF that is measured on an image has the pixel's own blur in it already.
    pixels = convolved.drawImage(
        nx=side, ny=side, scale=PIXEL_ARCSEC, offset=tuple(offset), method="no_pixel"
    ).array
    pixels = pixels / pixels.max() + np.abs(rng.normal(0, FOLDED_NOISE_SIGMA, pixels.shape))
    x, y = (side - 1) / 2 + offset
    cd_arcsec = np.diag([-PIXEL_ARCSEC, PIXEL_ARCSEC])
    cutout = Cutout(
        np.float32(pixels), x, y, cd_arcsec, psf_fwhm=row["fwhm"], psf_beta=MOFFAT_BETA, psf_origin="given"
    )
    return Source(name, image=cutout)
