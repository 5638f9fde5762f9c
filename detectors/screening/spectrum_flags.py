"""The thresholds at which a spectrum's fault statistics raise a flag, and each flag's reason."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.features.cross_correlation import RedshiftTemplates
from oddsky.detectors.features.pca_model import FILTER_WIDTHS, FittedSpectra, compute_fit_weights
from oddsky.detectors.flags import Flag, mask_pixels
from oddsky.detectors.preprocessing.log_grid import LOG_STEP, PIXEL_SELECTION, LogGrid
from oddsky.detectors.preprocessing.spectra import MIN_GALAXY_Z, get_spectrum_and_z
from oddsky.detectors.screening.faults.field_and_fibre import (
    NO_GROUP,
    Coincidence,
    ResidualPeaks,
    find_coincidences,
)
from oddsky.detectors.screening.faults.observed_frame import SKY_LINES, ObservedResiduals
from oddsky.detectors.screening.faults.spikes import flag_bad_pixels, is_near_known_line
from oddsky.schema.enums import FlagType
from oddsky.schema.records import Doubles, Floats, Indices, Source
from oddsky.schema.spectral_lines import AIRGLOW_WAVELENGTHS

MIN_COVERAGE = 0.3  # of the range that half of the survey covers
MAX_MASKED_FRACTION = 0.2  # a spectrum with more of its pixels masked is excluded
MIN_DROPOUT_SIGMAS = 7.5

# The model is known to miss a quasar's continuum, so a quasar's fringes and splices must be larger.
MIN_QUASAR_BROAD_SNR = 8.0
QUASAR_THRESHOLD_FACTOR = 2.0

MIN_FRINGE_SIGMAS = 9.0
MIN_FRINGE_AMPLITUDE = 0.03  # relative to the continuum
MIN_FRINGE_POWER_FRACTION = 0.4  # of the residual's power
MAX_M_DWARF_RATIO = 0.85  # of the fringe's significance: with more, an M dwarf explains the residual

MIN_SPLICE_SIGMAS = 4.5
MIN_SPLICE_HEIGHT = 0.12  # relative to the continuum
SPLICE_MARGIN_SIGMAS = 2  # by which the height must exceed that minimum

MIN_SKY_LINE_SIGMAS = 4.5
# All hydroxyl lines are masked if this many are significant, or if their RMS residual exceeds the first
# limit. Above the second, the spectrum is excluded.
MIN_BAD_HYDROXYL_LINES = 3
MASK_SKY_RMS_SIGMAS, EXCLUDE_SKY_RMS_SIGMAS = 2.0, 3.0
MIN_LINES_FOR_SKY_RMS = 10
SKY_RMS_CLIP_SIGMAS = 5
SKY_MASK_RADIUS_ANGSTROM = 8.0

# A redshift is wrong if another is significant, and its own significance is below a fraction of the
# other's, clipped to a range.
MIN_ALTERNATIVE_Z_SIGMAS = 5.0
STATED_Z_FRACTION = 0.25
STATED_Z_SIGMAS_RANGE = (2.5, 4.0)

GROUP_FLAG_TYPES = {"field": FlagType.FIELD_FAULT, "fibre": FlagType.FIBRE_FAULT}  # by attribute of Source
# A group's fault is masked out to this many filter widths, plus this many grid pixels.
GROUP_MASK_WIDTHS, GROUP_MASK_MARGIN_PIXELS = 2, 2

IndexedFlag = tuple[int, Flag]
"""A source's index in its batch, and one of its flags."""


def flag_and_mask_raw_spectrum(source: Source) -> tuple[Source, list[Flag]]:
    """Return `source` with its bad pixels masked, and those of its flags that need no model."""
    assert source.spectrum
    flags = flag_bad_pixels(source.spectrum, source.z)
    masked_fraction = sum(sum(np.diff(flag.masked)[::2]) for flag in flags) / len(source.spectrum.flux)
    if masked_fraction > MAX_MASKED_FRACTION:
        reason = f"{masked_fraction:.0%} of its pixels are spikes, or repeat one value"
        flags = [Flag(FlagType.BAD_DATA, masked_fraction, reason)]
    if source.z_is_reliable is False:
        quality = source.z_quality or 0
        reason = f"the survey doubts its redshift (quality {quality})"
        flags.append(Flag(FlagType.BAD_REDSHIFT, quality, reason))
    elif source.z is not None and source.z < MIN_GALAXY_Z:
        flags.append(Flag(FlagType.STAR, source.z, f"z = {source.z:.4f} is below {MIN_GALAXY_Z}"))
    source = mask_pixels(source, flags)
    if source.z is not None and (rejection_reason := PIXEL_SELECTION.get_rejection_reason(source)):
        flags = [flag for flag in flags if flag.flag != FlagType.BAD_DATA]
        flags.append(Flag(FlagType.BAD_DATA, masked_fraction, rejection_reason))
    return source, flags


def flag_low_coverage(source: Source, grid: LogGrid) -> list[Flag]:
    """Return a flag if `source` covers less than MIN_COVERAGE of `grid.core_range`, or else no flags."""
    blue, red = grid.core_range
    coverage = float(
        np.ptp(np.clip(PIXEL_SELECTION.get_rest_coverage(source), blue, red)) / np.ptp(grid.core_range)
    )
    reason = f"at z = {source.z:.2f} it covers {coverage:.0%} of {blue:.0f}-{red:.0f} A rest"
    return [Flag(FlagType.LOW_COVERAGE, coverage, reason)] if coverage < MIN_COVERAGE else []


def flag_observed_frame_faults(
    sources: Batch, residuals: ObservedResiduals, broad_snr: Doubles, sky_scatter: Doubles
) -> Iterator[IndexedFlag]:
    """Yield the flags for dropouts, fringes, splices and sky lines.

    Args:
        sources: The spectra.
        residuals: Their residuals from the survey's model.
        broad_snr: The significance of each spectrum's broad Balmer lines.
        sky_scatter: The survey's typical residual on each of SKY_LINES, in sigmas.
    """
    threshold_factor = np.where(broad_snr > MIN_QUASAR_BROAD_SNR, QUASAR_THRESHOLD_FACTOR, 1.0)
    m_dwarf_sigmas = residuals.measure_m_dwarf()

    dropout = residuals.find_dropout()
    for i in np.flatnonzero(dropout.sigmas > MIN_DROPOUT_SIGMAS).tolist():
        reason = f"the light vanishes near {dropout.wavelength[i]:.0f} A, by {dropout.sigmas[i]:.0f} sigma"
        yield i, Flag(FlagType.BAD_DATA, dropout.sigmas[i], reason)

    fringe = residuals.fit_fringe()
    is_fringed = (
        (fringe.sigmas > MIN_FRINGE_SIGMAS)
        & (fringe.amplitude > threshold_factor * MIN_FRINGE_AMPLITUDE)
        & (fringe.power_fraction > MIN_FRINGE_POWER_FRACTION)
    )
    for i in np.flatnonzero(is_fringed & (m_dwarf_sigmas < MAX_M_DWARF_RATIO * fringe.sigmas)).tolist():
        reason = f"a ripple of {fringe.amplitude[i]:.0%}, with a period of {fringe.period[i]:.0f} A"
        yield i, Flag(FlagType.FRINGING, fringe.amplitude[i], reason)

    splice = residuals.fit_splice()
    is_spliced = (splice.sigmas > MIN_SPLICE_SIGMAS) & (
        np.abs(splice.height) * (splice.sigmas - SPLICE_MARGIN_SIGMAS)
        > threshold_factor * MIN_SPLICE_HEIGHT * splice.sigmas
    )
    for i in np.flatnonzero(is_spliced & (m_dwarf_sigmas < splice.sigmas) & ~is_fringed).tolist():
        reason = f"the continuum steps by {splice.height[i]:+.0%} at {splice.wavelength[i]:.0f} A"
        yield i, Flag(FlagType.BAD_SPLICE, splice.height[i], reason)

    for i, sky_sigmas in enumerate(residuals.measure_sky_residuals() / sky_scatter):
        if flag := _flag_sky_residuals(sources[i], sky_sigmas):
            yield i, flag


def flag_wrong_redshifts(templates: RedshiftTemplates, spectra: FittedSpectra) -> Iterator[IndexedFlag]:
    """Yield a flag for each of `spectra` that matches `templates` at another redshift, but not at its own."""
    weights = compute_fit_weights(spectra.flux, spectra.ivar)
    match = templates.match_redshifts(spectra.flux, weights, spectra.z)
    min_stated_sigmas = np.clip(STATED_Z_FRACTION * match.alternative_sigmas, *STATED_Z_SIGMAS_RANGE)
    is_wrong = (match.stated_sigmas < min_stated_sigmas) & (
        match.alternative_sigmas > MIN_ALTERNATIVE_Z_SIGMAS
    )
    for i in np.flatnonzero(is_wrong).tolist():
        better_z = match.alternative_z[i]
        reason = (
            f"z = {better_z:.4f} fits at {match.alternative_sigmas[i]:.0f} sigma, "
            f"and {spectra.z[i]:.4f} at only {match.stated_sigmas[i]:.0f}"
        )
        yield i, Flag(FlagType.STAR if better_z < MIN_GALAXY_Z else FlagType.BAD_REDSHIFT, better_z, reason)


def flag_group_faults(dataset: Dataset, sources: list[Source], peak_table: Indices) -> Iterator[IndexedFlag]:
    """Yield the flags for faults that are common to the spectra of a field or of a fibre.

    Args:
        dataset: All spectra. The pixels of the flagged ones are read again, to build their masks.
        sources: The same sources in order, which need not have pixels.
        peak_table: The result of `find_residual_peaks` for each of them.
    """
    peaks = ResidualPeaks.from_table(peak_table)
    shifts = np.round(np.log1p([source.z or 0 for source in sources]) / LOG_STEP).astype(np.int64)
    for attribute, flag_type in GROUP_FLAG_TYPES.items():
        faults_by_index: dict[int, list[Coincidence]] = defaultdict(list)
        for fault in find_coincidences(peaks, _assign_group_ids(sources, attribute), shifts):
            for index in fault.spectrum_indices.tolist():
                faults_by_index[index].append(fault)
        affected_batches = dataset.take(np.array(list(faults_by_index), int)).iter_batches()
        affected_sources = (source for batch in affected_batches for source in batch)
        for (index, faults), source in zip(faults_by_index.items(), affected_sources, strict=True):
            group_name = f"{attribute} {getattr(source, attribute)}"
            yield index, _create_group_flag(flag_type, group_name, source, faults)


def _assign_group_ids(sources: list[Source], attribute: str) -> Indices:
    """Number the distinct values of `attribute` from 0, with NO_GROUP for None."""
    group_ids: dict[object, int] = {None: NO_GROUP}
    return np.array(
        [group_ids.setdefault(getattr(source, attribute), len(group_ids) - 1) for source in sources]
    )


def _create_group_flag(
    flag_type: FlagType, group_name: str, source: Source, faults: list[Coincidence]
) -> Flag:
    assert source.spectrum
    observed_pixels = np.log(source.spectrum.air_wavelength) / LOG_STEP
    is_masked = np.zeros(len(observed_pixels), bool)
    for fault in faults:
        radius = GROUP_MASK_WIDTHS * FILTER_WIDTHS[fault.width_index] + GROUP_MASK_MARGIN_PIXELS
        is_masked |= np.abs(observed_pixels - fault.observed_pixel) < radius
    strongest = max(faults, key=lambda fault: fault.detection_count)
    wavelength = np.exp(LOG_STEP * strongest.observed_pixel)
    reason = f"{strongest.detection_count} spectra of {group_name} share a feature at {wavelength:.0f} A"
    flag = Flag.from_mask(flag_type, strongest.detection_count, reason, is_masked)
    return flag._replace(excludes=bool(is_masked.mean() > MAX_MASKED_FRACTION))


def _flag_sky_residuals(source: Source, sigmas: Floats) -> Flag | None:
    """Mask badly subtracted sky lines, or exclude the spectrum if fainter lines would be significant too.

    One or two hydroxyl lines in emission may belong to the galaxy, so they are not masked.
    """
    is_significant = np.abs(sigmas) > MIN_SKY_LINE_SIGMAS
    is_hydroxyl = np.arange(len(sigmas)) >= len(AIRGLOW_WAVELENGTHS)
    peak = float(np.abs(sigmas).max())
    hydroxyl_sigmas = sigmas[is_hydroxyl & (sigmas != 0)].clip(-SKY_RMS_CLIP_SIGMAS, SKY_RMS_CLIP_SIGMAS)
    rms = np.sqrt(np.mean(hydroxyl_sigmas**2)) if len(hydroxyl_sigmas) >= MIN_LINES_FOR_SKY_RMS else 0
    reason = f"the sky's lines are left in it, at up to {peak:.0f} sigma"
    if rms > EXCLUDE_SKY_RMS_SIGMAS:
        return Flag(FlagType.SKY_RESIDUAL, peak, reason)
    if rms > MASK_SKY_RMS_SIGMAS or np.count_nonzero(is_significant & is_hydroxyl) >= MIN_BAD_HYDROXYL_LINES:
        bad_lines = SKY_LINES[is_significant | is_hydroxyl]
    else:
        bad_lines = SKY_LINES[is_significant & (~is_hydroxyl | (sigmas < 0))]
        if not len(bad_lines):
            return None
        reason = f"the sky's line at {bad_lines[0]:.0f} A is left in it, at {peak:.0f} sigma"
    spectrum, z = get_spectrum_and_z(source)
    is_masked = np.abs(spectrum.air_wavelength[:, None] - bad_lines).min(axis=1) < SKY_MASK_RADIUS_ANGSTROM
    is_masked &= ~is_near_known_line(spectrum.air_wavelength / (1 + z))
    return Flag.from_mask(FlagType.SKY_RESIDUAL, peak, reason, is_masked)
