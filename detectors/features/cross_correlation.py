"""Cross-correlation with templates stacked from the survey, to check a redshift or find a second one."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import fft

from oddsky.detectors.features.pca_model import FittedSpectra, apply_high_pass
from oddsky.detectors.preprocessing.log_grid import LOG_STEP, LogGrid
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape, require_equal
from oddsky.schema.gaussian import MAD_PER_SIGMA
from oddsky.schema.records import Doubles, Floats

HIGH_PASS_PIXELS = 121
MAX_SAME_LAG_PIXELS = 3  # 270 km/s: a peak within this lag confirms the stated redshift
MIN_ALTERNATIVE_LAG_PIXELS = 12  # 1,080 km/s: a peak beyond this lag is another redshift
REDSHIFT_RANGE = (-0.002, 1.5)
EMISSION_QUANTILES = ((0, 0.3), (0.4, 0.8), (0.9, 1))  # each template's range of emission strength
STACK_VARIANCE_FLOOR = 0.01  # in units of the median flux squared: limits one spectrum's weight
STACK_PRIOR_WEIGHT = 500  # an inverse variance that suppresses the noise of rarely covered pixels
OVERLAP_FLOOR = 1e-3  # of the largest overlap: damps lags at which the template barely overlaps the data
# The scatter of the correlation is measured at every eighth lag within this range.
SCATTER_LAG_PIXELS = 1_000
SCATTER_STRIDE = 8


class RedshiftMatch(NamedTuple):
    """The peaks of each spectrum's cross-correlation.

    Attributes:
        stated_sigmas: The significance at the stated redshift.
        alternative_sigmas: The highest significance at any other redshift.
        alternative_z: That redshift.
    """

    stated_sigmas: Doubles
    alternative_sigmas: Doubles
    alternative_z: Doubles


@storable(
    "redshift_templates",
    emission_quantiles=EMISSION_QUANTILES,
    high_pass_pixels=HIGH_PASS_PIXELS,
    match_offsets=(MAX_SAME_LAG_PIXELS, MIN_ALTERNATIVE_LAG_PIXELS),
    redshift_range=REDSHIFT_RANGE,
)
class RedshiftTemplates:
    """Templates of passive, star-forming and strongly emitting galaxies.

    Attributes:
        features: `[template, pixel]` continuum-subtracted flux.
    """

    features: Annotated[Floats, Shape(len(EMISSION_QUANTILES), "pixel")]

    def check_grid(self, grid: LogGrid) -> None:
        """Raise ValueError unless the templates have a value for each pixel of `grid`."""
        require_equal("the column count of templates.features", self.features.shape[1], grid.pixel_count)

    @classmethod
    def fit(cls, spectra: FittedSpectra) -> Self:
        """Stack `spectra` in groups by the strength of their emission lines."""
        weights = (spectra.ivar / (1 + STACK_VARIANCE_FLOOR * spectra.ivar)).astype(np.float32)
        weighted_flux = weights * apply_high_pass(spectra.flux, weights, HIGH_PASS_PIXELS)
        emission = apply_high_pass(spectra.model, np.ones_like(weights), HIGH_PASS_PIXELS).max(axis=1)
        order = np.argsort(emission)
        stacks = []
        for low, high in EMISSION_QUANTILES:
            rows = order[int(low * len(order)) : int(high * len(order))]
            stacks.append(weighted_flux[rows].sum(axis=0) / (weights[rows].sum(axis=0) + STACK_PRIOR_WEIGHT))
        return cls(np.array(stacks))

    def match_redshifts(
        self, flux: Floats, weights: Floats, z: Doubles, *, emission_only: bool = False
    ) -> RedshiftMatch:
        """Cross-correlate spectra with the templates, at every redshift in REDSHIFT_RANGE.

        Significances are scaled by the scatter of the correlation among the wrong redshifts.

        Args:
            flux: `[spectrum, pixel]` flux on the templates' grid.
            weights: Its inverse variance.
            z: The stated redshifts, at which the spectra were resampled.
            emission_only: Whether to omit the passive template.
        """
        templates = self.features[1:] if emission_only else self.features
        length = fft.next_fast_len(2 * flux.shape[1], real=True)
        weighted_flux = weights * apply_high_pass(flux, weights, HIGH_PASS_PIXELS)
        flux_fft, weights_fft = fft.rfft([weighted_flux, weights], length)
        template_ffts, square_ffts = np.conj(fft.rfft([templates, templates**2], length))
        lags = np.fft.fftfreq(length, 1 / length)
        scatter_lags = np.flatnonzero(np.abs(lags) < SCATTER_LAG_PIXELS)[::SCATTER_STRIDE]
        sigmas = np.zeros((len(flux), length), np.float32)
        for template_fft, square_fft in zip(template_ffts, square_ffts, strict=True):
            overlap = fft.irfft(weights_fft * square_fft, length)
            variance = overlap + OVERLAP_FLOOR * overlap.max(axis=1, keepdims=True) + 1e-9
            correlation = fft.irfft(flux_fft * template_fft, length) / np.sqrt(variance)
            scatter = np.median(np.abs(correlation[:, scatter_lags]), axis=1) / MAD_PER_SIGMA
            sigmas = np.maximum(sigmas, correlation / np.maximum(scatter, 1)[:, None])
        stated_sigmas = sigmas[:, np.abs(lags) <= MAX_SAME_LAG_PIXELS].max(axis=1)
        min_lag, max_lag = (np.log1p(REDSHIFT_RANGE)[:, None, None] - np.log1p(z)[:, None]) / LOG_STEP
        sigmas *= (np.abs(lags) > MIN_ALTERNATIVE_LAG_PIXELS) & (lags > min_lag) & (lags < max_lag)
        return RedshiftMatch(
            stated_sigmas=stated_sigmas.astype(float),
            alternative_sigmas=sigmas.max(axis=1).astype(float),
            alternative_z=np.expm1(np.log1p(z) + LOG_STEP * lags[sigmas.argmax(axis=1)]),
        )
