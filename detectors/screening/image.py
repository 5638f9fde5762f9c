"""The screens for cutouts, and for the magnitudes that were measured on them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.ndimage import binary_dilation

from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.flags import Flag, Screen, ScreeningResult
from oddsky.detectors.preprocessing.cutouts import StampConfig, Stamps, get_cutout
from oddsky.detectors.screening.faults.image_artefacts import count_saturated_pixels, find_spikes, find_streak
from oddsky.detectors.serialization.model_file import storable
from oddsky.schema.enums import FlagType
from oddsky.schema.records import Mask, Source

BAD_MASK_BITS = 31_772  # KiDS's: bright stars, clusters, voids, the ugri masks, and outside the tile
# A source is excluded if larger fractions of its stamp are unobserved, or are masked.
MAX_MISSING_FRACTION = 0.25
MAX_MASKED_FRACTION = 0.08
STAMPS_PER_BLOCK = 250
FLAGS_AFFECTING_PHOTOMETRY = (FlagType.SATURATION, FlagType.TRAIL, FlagType.HOT_COLUMN, FlagType.COSMIC_RAY)
"""The flags that, if they exclude a cutout, also exclude the magnitudes that were measured on it."""


@storable("image_screen")
class ImageScreen(Screen):
    """Flags missing data, saturation, trails, hot columns and cosmic rays in cutouts.

    Attributes:
        framing: The conversion of cutouts to stamps.
    """

    framing: StampConfig

    @classmethod
    def train(cls, dataset: Dataset) -> Self:
        """Select the stamp size and the default PSF for `dataset`."""
        return cls(StampConfig().adapt_to_dataset(dataset, seed=0))

    def inspect(self, dataset: Dataset) -> ScreeningResult:
        """Flag each stamp of `dataset`, independently of the others."""
        blocks = dataset.map_blocks(self._inspect_block, STAMPS_PER_BLOCK, "Screening")
        return _build_result(dataset, (source_flags for block in blocks for source_flags in block))

    def _inspect_block(self, batch: Batch) -> list[list[Flag]]:
        flags = list(map(_flag_mask_bits, batch))
        usable_indices = []
        for i, source in enumerate(batch):
            if rejection_reason := self.framing.get_rejection_reason(source):
                cutout = get_cutout(source)
                missing_fraction = 1 - cutout.covered_pixel_count / cutout.pixels.size
                flags[i].append(Flag(FlagType.EDGE, missing_fraction, rejection_reason))
            else:
                usable_indices.append(i)
        if usable_indices:
            stamps = self.framing.prepare_stamps([batch[i] for i in usable_indices])
            for i, *stamp_fields in zip(usable_indices, *stamps, strict=True):
                flags[i] += _flag_stamp(batch[i], Stamps(*stamp_fields))
        return flags


@storable("photometry_screen")
class PhotometryScreen(Screen):
    """Flags the magnitudes of sources that their survey's mask covers."""

    @classmethod
    def train(cls, dataset: Dataset) -> Self:
        """Return the screen, which has no parameters to fit to `dataset`."""
        return cls()

    def inspect(self, dataset: Dataset) -> ScreeningResult:
        """Flag each source of `dataset`, independently of the others."""
        sources = (source for batch in dataset.iter_batches("Screening") for source in batch)
        return _build_result(dataset, map(_flag_mask_bits, sources))


def _build_result(dataset: Dataset, flag_lists: Iterable[list[Flag]]) -> ScreeningResult:
    keys = dataset.keys.tolist()
    return ScreeningResult({key: flags for key, flags in zip(keys, flag_lists, strict=True) if flags})


def _flag_mask_bits(source: Source) -> list[Flag]:
    bad_bits = (source.mask_bits or 0) & BAD_MASK_BITS
    if not bad_bits:
        return []
    return [Flag(FlagType.MASK_BITS, bad_bits, f"the survey masks it (MASK = {source.mask_bits})")]


def _flag_stamp(source: Source, stamp: Stamps) -> Iterator[Flag]:
    """Yield the flags of one stamp. The fields of `stamp` have no batch axis."""
    pixels, weights, side = stamp.pixels, stamp.weights, len(stamp.pixels)
    middle = slice(side // 2 - 1, side // 2 + 1)

    def create_masking_flag(flag_type: FlagType, value: float, reason: str, stamp_mask: Mask) -> Flag:
        """Mask an artefact. One at the centre may be the whole detection, so it excludes the source."""
        cutout, binning = get_cutout(source), int(stamp.binning)
        indices = np.arange(cutout.pixels.size, dtype=np.float32).reshape(cutout.pixels.shape)
        window_indices = replace(cutout, pixels=indices).extract_window(side * binning).pixels
        window_mask = stamp_mask.repeat(binning, axis=0).repeat(binning, axis=1)
        flag = Flag.from_mask(flag_type, value, reason, np.isin(indices, window_indices[window_mask]))
        excludes = stamp_mask[middle, middle].any() or stamp_mask.mean() > MAX_MASKED_FRACTION
        return flag._replace(excludes=bool(excludes))

    if missing_fraction := np.count_nonzero(weights == 0) / weights.size:
        excludes = missing_fraction > MAX_MISSING_FRACTION or not weights[middle, middle].all()
        reason = f"{missing_fraction:.0%} of its stamp was not observed"
        yield Flag(FlagType.EDGE, missing_fraction, reason, bool(excludes))
    if saturated_count := count_saturated_pixels(pixels):
        yield Flag(
            FlagType.SATURATION, saturated_count, f"{saturated_count} pixels of its stamp are saturated"
        )
        return
    if streak := find_streak(pixels, weights):
        if streak.column_mask is None:
            yield Flag(
                FlagType.TRAIL, streak.sigmas, f"a straight trail crosses it, {streak.sigmas:.0f} sigma"
            )
        else:
            reason = f"a bright line of pixels crosses it, {streak.sigmas:.0f} sigma"
            yield create_masking_flag(FlagType.HOT_COLUMN, streak.sigmas, reason, streak.column_mask)
        return
    fwhm, _ = stamp.psf
    is_spike = find_spikes(pixels, fwhm)
    if is_spike.any():  # the dilation is slow, and most stamps have no spike
        is_spike &= ~binary_dilation(weights == 0)
    if is_spike.any():
        peak = float(np.abs(pixels[is_spike]).max())
        reason = f"spikes of up to {peak:.0f} sigma are sharper than the PSF"
        yield create_masking_flag(FlagType.COSMIC_RAY, peak, reason, binary_dilation(is_spike))
