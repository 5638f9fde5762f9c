"""Photometric features: the magnitudes, and every colour and ratio among them."""

import math
from collections import Counter
from functools import cached_property
from itertools import combinations
from typing import Annotated, NamedTuple

import numpy as np

from oddsky.detectors.dataset import Batch, Dataset, TooFewSourcesError
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape
from oddsky.schema.records import Doubles, Floats, Photometry, Source

SAMPLE_SIZE = 5_000  # sources that determine which bands are used
MAX_RATIO = 1e6  # replaces the ratio to a magnitude of zero

Bands = Annotated[tuple[str, ...], Shape(range(2, 1_001))]
MagnitudeCut = tuple[str, float, float]
"""A band, and the bright and faint limits that a source's magnitude must lie strictly between."""


class _Magnitudes(NamedTuple):
    """A source's finite magnitudes by band: the main ones, and the fixed-aperture ones less extinction."""

    main: dict[str, float]
    aperture: dict[str, float]


@storable("colour_features", max_ratio=MAX_RATIO)
class ColourFeatures:
    """The features of a set of bands, in one aperture or two.

    For ugri in two apertures they are the KiDS paper's 36: 8 magnitudes, 12 colours and 12 ratios
    within an aperture, and 4 differences between the apertures.

    Attributes:
        bands: The bands, from blue to red.
        two_apertures: Whether the fixed-aperture magnitudes are used as well as the main ones.
        cuts: Limits on the main magnitudes.
    """

    bands: Bands
    two_apertures: bool
    cuts: tuple[MagnitudeCut, ...] = ()

    def validate(self) -> None:
        """Raise ValueError unless each cut is on one of the bands."""
        if unknown_bands := {band for band, *_ in self.cuts} - set(self.bands):
            raise ValueError(f"expected cuts on the bands {self.bands}, got cuts on {sorted(unknown_bands)}")

    @cached_property
    def names(self) -> list[str]:
        """The feature names, such as r, g-r, g/r, and g-r (aperture) for the fixed aperture."""
        pairs = list(combinations(self.bands, 2))
        names = [*self.bands, *map("-".join, pairs), *map("/".join, pairs)]
        if not self.two_apertures:
            return names
        return [
            *names,
            *(f"{name} (aperture)" for name in names),
            *(f"{band} (aperture)-{band}" for band in self.bands),
        ]

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return which magnitude of `source` is missing or outside the cuts, or None if it is usable."""
        main, aperture = _get_magnitudes(source.photometry)
        if missing := [band for band in self.bands if band not in main]:
            return f"no magnitude in {', '.join(missing)}"
        if self.two_apertures and (missing := [band for band in self.bands if band not in aperture]):
            return f"no aperture magnitude in {', '.join(missing)}"
        for band, bright, faint in self.cuts:
            if not bright < main[band] < faint:
                return f"{band} = {main[band]:.2f} is outside the cut {bright:g} < {band} < {faint:g}"
        return None

    def compute_features(self, batch: Batch) -> Floats:
        """Return the `[source, feature]` values of `batch`, in the order of `names`."""
        magnitudes = [_get_magnitudes(source.photometry) for source in batch]
        main = np.array([[row.main[band] for band in self.bands] for row in magnitudes])
        columns = [main, *_compute_colours_and_ratios(main)]
        if self.two_apertures:
            aperture = np.array([[row.aperture[band] for band in self.bands] for row in magnitudes])
            columns += [aperture, *_compute_colours_and_ratios(aperture), aperture - main]
        return np.asarray(np.nan_to_num(np.hstack(columns), posinf=MAX_RATIO, neginf=-MAX_RATIO), np.float32)

    def describe_feature(self, feature_index: int, value: float, median: float) -> str:
        """Compare a feature's `value` with the sample's `median`: "u-g is -0.21, against a median of ..."."""
        return f"{self.names[feature_index]} is {value:.2f}, against a median of {median:.2f}"


@storable("band_selection")
class BandSelection:
    """The settings that select a survey's photometric features.

    Attributes:
        bands: The bands to use. None selects all that `measured_share` of the sample has.
        cuts: Limits on the main magnitudes.
        measured_share: The fraction of the sample that must have a band, or the fixed aperture in it.
    """

    bands: tuple[str, ...] | None = None
    cuts: tuple[MagnitudeCut, ...] = ()
    measured_share: float = 0.75

    def select_features(self, dataset: Dataset, seed: int) -> ColourFeatures:
        """Select the bands and apertures from a sample of `dataset`, drawn with `seed`.

        Raises:
            TooFewSourcesError: If fewer than two bands are selected.
        """
        sample = dataset.sample_randomly(SAMPLE_SIZE, np.random.default_rng(seed))
        rows = [_get_magnitudes(source.photometry) for batch in sample.iter_batches() for source in batch]
        main_counts = Counter(band for row in rows for band in row.main)
        aperture_counts = Counter(band for row in rows for band in row.aperture)
        # The source with the most bands gives their order.
        most_complete = max((row.main for row in rows), key=len, default={})
        min_count = self.measured_share * len(rows)
        bands = self.bands or tuple(
            band for band in most_complete | main_counts if main_counts[band] >= min_count
        )
        if len(bands) < 2:
            raise TooFewSourcesError(
                f"it needs two bands in which {self.measured_share:.0%} of the sources are measured"
            )
        has_two_apertures = all(
            aperture_counts[band] >= max(1, self.measured_share * main_counts[band]) for band in bands
        )
        return ColourFeatures(bands, has_two_apertures, self.cuts)


KIDS_PAPER = BandSelection(("u", "g", "r", "i"), cuts=(("r", 16, 22), ("i", 16, 22)))


def _compute_colours_and_ratios(magnitudes: Doubles) -> tuple[Doubles, Doubles]:
    """Return the difference and the ratio of every pair of columns of `[source, band]` magnitudes."""
    blue, red = np.triu_indices(magnitudes.shape[1], 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return magnitudes[:, blue] - magnitudes[:, red], magnitudes[:, blue] / magnitudes[:, red]


def _get_magnitudes(photometry: Photometry | None) -> _Magnitudes:
    if photometry is None:
        return _Magnitudes({}, {})
    aperture = photometry.aperture_mag
    if aperture is not None and photometry.extinction is not None:
        aperture = aperture - photometry.extinction
    return _Magnitudes(
        _select_finite_values(photometry.bands, photometry.mag),
        _select_finite_values(photometry.bands, aperture),
    )


def _select_finite_values(bands: tuple[str, ...], values: Floats | None) -> dict[str, float]:
    if values is None:
        return {}
    return {band: value for band, value in zip(bands, values.tolist(), strict=True) if math.isfinite(value)}
