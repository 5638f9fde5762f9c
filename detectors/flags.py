"""Data-quality flags: screens raise them on a whole survey, and they are applied before a detector fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from oddsky.detectors.base import Model, Scores
from oddsky.detectors.dataset import Batch, Dataset
from oddsky.schema.records import Doubles, Floats, Indices, Mask, Source


class Flag(NamedTuple):
    """A defect in a source's data. The fields are columns of `store.flag`.

    Attributes:
        flag: The flag type: a FlagType when a screen raises it, and a string when it is read back.
        value: The measurement that triggered the flag.
        reason: A description for the user.
        excludes: Whether the source is excluded from training and ranking.
        masked: The pixel ranges to ignore, as alternating start and stop indices. A cutout's pixels are
            indexed in row-major order.
    """

    flag: str
    value: float
    reason: str
    excludes: bool = True
    masked: Sequence[int] = ()

    @classmethod
    def from_mask(cls, flag_type: str, value: float, reason: str, bad_pixels: Mask) -> Self:
        """Return a flag that masks pixels and does not exclude the source.

        Args:
            flag_type: The flag type.
            value: The measurement that triggered the flag.
            reason: A description for the user.
            bad_pixels: True at each pixel to mask, in the shape of the spectrum or cutout.
        """
        edges = np.flatnonzero(np.diff(bad_pixels.ravel(), prepend=False, append=False))
        return cls(flag_type, value, reason, excludes=False, masked=edges.tolist())


Flags = Mapping[int, Sequence[Flag]]
"""The flags of each flagged source, by its key."""


@dataclass(frozen=True)
class ScreeningResult:
    """A screen's output for a dataset.

    Attributes:
        flags: The raised flags.
        measures: Columns of `store.line`, with one value per source in the dataset's order.
    """

    flags: Flags
    measures: Mapping[str, Doubles] = field(default_factory=dict)


class Screen(Protocol):
    """A `storable` that detects the data defects of one modality."""

    @classmethod
    def train(cls, dataset: Dataset, /) -> Self:
        """Fit the screen to `dataset`, which is a whole survey of any size."""

    def inspect(self, dataset: Dataset, /) -> ScreeningResult:
        """Check every source of `dataset` for defects."""


def apply_flags(dataset: Dataset, flags: Flags) -> tuple[Dataset, dict[int, str]]:
    """Remove the excluded sources from a dataset, and mask the flagged pixels of the remaining ones.

    Args:
        dataset: The sources.
        flags: The flags to apply. Those of sources outside `dataset` are ignored.

    Returns:
        The filtered dataset, and the exclusion reason of each removed source by its key.
    """
    keys: list[int] = dataset.keys.tolist()
    reasons = {
        key: reason for key in keys if key in flags and (reason := format_exclusion_reason(flags[key]))
    }
    retained = dataset.take(np.flatnonzero([key not in reasons for key in keys]))
    fetch_unmasked_batch = dataset.fetch_batch  # so that the closure does not pickle the whole dataset

    def fetch_masked_batch(batch_keys: Indices) -> list[Source]:
        pairs = zip(fetch_unmasked_batch(batch_keys), batch_keys.tolist(), strict=True)
        return [mask_pixels(source, flags.get(key, ())) for source, key in pairs]

    return replace(retained, fetch_batch=fetch_masked_batch), reasons


def create_screened_scorer(screen: Screen | None, sources: Batch) -> Callable[[Model], Scores]:
    """Screen sources that are not in the catalogue, once for any number of models.

    They are treated as in a run, except that no defect is attributed to a shared field or fibre.

    Args:
        screen: The run's screen, or None to raise no flags.
        sources: The sources to score.

    Returns:
        A function that scores the screened sources with a model.
    """
    sources = [replace(source, field=None, fibre=None) for source in sources]
    flags = screen.inspect(Dataset.from_sources(sources)).flags if screen else {}
    masked_sources = [mask_pixels(source, flags.get(index, ())) for index, source in enumerate(sources)]
    reasons = {
        id(source): format_exclusion_reason(flags.get(index, ()))
        for index, source in enumerate(masked_sources)
    }

    def score_with_model(model: Model) -> Scores:
        return Scores.score_usable_sources(
            masked_sources, lambda source: reasons[id(source)] or None, model.score
        )

    return score_with_model


def format_exclusion_reason(flags: Sequence[Flag]) -> str:
    """Return why `flags` exclude a source from the ranking, or an empty string if they do not."""
    return "; ".join(sorted(f"{flag.flag}: {flag.reason}" for flag in flags if flag.excludes))


def mask_pixels(source: Source, flags: Sequence[Flag]) -> Source:
    """Return `source` with NaN in the pixels of its spectrum or cutout that `flags` mask."""
    edges = [edge for flag in flags for edge in flag.masked]
    if edges and source.spectrum:
        flux = _fill_with_nan(source.spectrum.flux, edges)
        return replace(source, spectrum=replace(source.spectrum, flux=flux))
    if edges and source.image:
        pixels = _fill_with_nan(source.image.pixels, edges)
        return replace(source, image=replace(source.image, pixels=pixels))
    return source


def _fill_with_nan(pixels: Floats, edges: Sequence[int]) -> Floats:
    flat_copy = pixels.flatten()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        flat_copy[start:stop] = np.nan
    return flat_copy.reshape(pixels.shape)
