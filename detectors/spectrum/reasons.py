"""The reason for each score of spectrum_residual, in astronomical terms."""

import numpy as np

from oddsky.detectors.features.pca_model import FILTER_WIDTHS, FittedSpectra
from oddsky.detectors.features.spectral_indices import (
    D4000_FEATURE,
    FLUX_SOFTENING,
    H_DELTA_FEATURE,
    LOG_FWHM_FEATURE,
    WIDTH_SOFTENING_ANGSTROM,
    compute_band_edges,
)
from oddsky.detectors.preprocessing.log_grid import LOG_STEP, STEP_KM_S, WEAK_NII_ANGSTROM, LogGrid
from oddsky.detectors.screening.faults.observed_frame import SKY_LINES, ObservedResiduals
from oddsky.detectors.spectrum.measurements import (
    BROAD_LINE_STATISTIC,
    CONTINUUM_STATISTIC,
    DOUBLE_PEAK_STATISTIC,
    LINES_STATISTIC,
    SECOND_Z_STATISTIC,
    AnomalyStatistics,
    ReferencePopulation,
    SpectrumMeasurements,
)
from oddsky.schema.records import Doubles, Mask
from oddsky.schema.spectral_lines import LINES, MEASURED_LINES, RARE_LINES, SPEED_OF_LIGHT_KM_S

MAX_PEAKS = 8
MIN_FEATURE_SIGMAS = 5.0
MIN_BLEND_SIGMAS = 8.0  # of a second galaxy's lines, or of an M dwarf's bands
MIN_GROUP_SIGMAS = 3.5  # above similar spectra, for a row in the view `groups`
MIN_M_DWARF_SEARCH_SIGMAS = 2.0  # a less anomalous spectrum is not searched for an M dwarf
MIN_M_DWARF_TO_FRINGE_RATIO = 0.9  # of their significances
RELEVANT_FRACTION = 0.5  # of the highest statistic: a weaker one is not given as the reason

# The name of an emission and of an absorption feature, for each of FILTER_WIDTHS.
EMISSION_NAMES = (
    "narrow emission", "narrow emission", "emission", "broad emission", "a broad hump", "a very broad hump",
)  # fmt: skip
ABSORPTION_NAMES = (
    "narrow absorption", "narrow absorption", "absorption", "broad absorption", "a broad trough",
    "a very broad trough",
)  # fmt: skip
NARROW_WIDTH_COUNT = 2  # the first filter widths, which find narrow lines
RARE_LINE_WIDTH_COUNT = 3  # the rare lines are never wider than these first filter widths

KNOWN_LINES = LINES + RARE_LINES
KNOWN_WAVELENGTHS = np.array([line.wavelength for line in KNOWN_LINES])
# A feature is identified with a line within half of its width, clipped to this range.
MIN_LINE_TOLERANCE_KM_S, MAX_LINE_TOLERANCE_KM_S = 400, 2_500
SKY_LINE_TOLERANCE_ANGSTROM = 4
# The extra lines are [Ne III], He I, the weaker [N II] and [Ar III], which any strong emitter shows.
COMMON_WAVELENGTHS = np.array(
    [*(line.wavelength for line in LINES), 3868.8, 3889.0, 5875.6, WEAK_NII_ANGSTROM, 7135.8]
)
MIN_UNUSUAL_OFFSET_KM_S = 600  # from every common line

MIN_CONTINUUM = 0.02  # of the median flux, as the denominator of a ratio
MAX_LOG_FWHM = 12  # ln(km/s): prevents an overflow
GREEK_TO_ASCII = str.maketrans({"\u03b1": "-alpha", "β": "-beta", "\u03b3": "-gamma", "δ": "-delta"})


def explain_anomalies(
    population: ReferencePopulation,
    measurements: SpectrumMeasurements,
    statistics: AnomalyStatistics,
    sigmas: Doubles,
) -> tuple[list[str], dict[str, Doubles]]:
    """Describe the main anomaly of each spectrum.

    Args:
        population: The survey's typical spectra.
        measurements: The measurements of a batch of spectra.
        statistics: Their comparison with `population`.
        sigmas: `[spectrum, statistic]` calibrated significances.

    Returns:
        Each spectrum's reason, and the columns that the view `groups` needs (NaN where they do not apply).
    """
    grid, filters = population.fit.grid, population.fit.filter_bank
    spectra, lines, match = measurements.spectra, measurements.lines, measurements.residual_match
    max_sigmas = sigmas.max(axis=1)
    is_relevant = sigmas > RELEVANT_FRACTION * max_sigmas[:, None]

    peak_cells = filters.find_peaks(spectra.sigmas, MAX_PEAKS, MIN_FEATURE_SIGMAS)
    peak_cells[:, 0] = np.abs(spectra.sigmas).argmax(axis=1)  # the strongest, however weak
    peak_sigmas = np.where(peak_cells >= 0, np.take_along_axis(spectra.sigmas, peak_cells, axis=1), 0)
    peak_wavelengths = grid.wavelength[filters.centres[peak_cells]]
    peak_widths = filters.scales[peak_cells]

    m_dwarf_sigmas = _find_m_dwarfs(grid, spectra, max_sigmas > MIN_M_DWARF_SEARCH_SIGMAS)
    has_second_z = (match.alternative_sigmas > MIN_BLEND_SIGMAS) & is_relevant[:, SECOND_Z_STATISTIC]
    has_line_features = np.isfinite(measurements.line_features.errors.min(axis=1))
    has_extreme_lines = is_relevant[:, LINES_STATISTIC] & (sigmas[:, LINES_STATISTIC] > MIN_FEATURE_SIGMAS)
    band_edges = compute_band_edges(grid)

    def select_reason(i: int, top_statistic: int) -> str:
        if np.isfinite(m_dwarf_sigmas[i]):
            return f"the molecular bands of an M dwarf in front, {m_dwarf_sigmas[i]:.0f} sigma"
        if is_relevant[i, BROAD_LINE_STATISTIC] and np.isfinite(lines["broad_fwhm"][i]):
            fwhm, snr = round(lines["broad_fwhm"][i], -2), lines["broad_snr"][i]
            return f"broad Balmer lines, FWHM {fwhm:.0f} km/s, {snr:.0f} sigma"
        if is_relevant[i, DOUBLE_PEAK_STATISTIC] and np.isfinite(lines["peak_separation"][i]):
            separation, snr = lines["peak_separation"][i], lines["double_snr"][i]
            return f"double-peaked lines, about {separation:.0f} km/s apart, {snr:.0f} sigma"
        if has_line_features[i] and (top_statistic == LINES_STATISTIC or has_extreme_lines[i]):
            values, errors = measurements.line_features
            expected = statistics.neighbour_lines[i]
            return _describe_line_feature(
                *population.by_lines.find_furthest_feature(values[i], errors[i], expected)
            )
        if has_second_z[i]:
            second_z, snr = match.alternative_z[i], match.alternative_sigmas[i]
            return f"a second galaxy's lines at z = {second_z:.4f}, {snr:.0f} sigma"
        if top_statistic == CONTINUUM_STATISTIC:
            values, errors = measurements.continuum_features
            expected = statistics.neighbour_continuum[i]
            return _describe_continuum(
                band_edges, *population.by_continuum.find_furthest_feature(values[i], errors[i], expected)
            )
        reason = _describe_peak(peak_wavelengths[i, 0], spectra.z[i], peak_widths[i, 0], peak_sigmas[i, 0])
        other_count = np.count_nonzero(peak_sigmas[i, 1:])
        return f"{reason}; and {other_count} more" if other_count else reason

    reasons = [select_reason(i, statistic) for i, statistic in enumerate(sigmas.argmax(axis=1).tolist())]

    has_narrow_anomaly = (sigmas[:, :NARROW_WIDTH_COUNT].max(axis=1) > MIN_GROUP_SIGMAS) & ~has_second_z
    is_unusual_line = (
        has_narrow_anomaly[:, None]
        & (peak_sigmas > MIN_FEATURE_SIGMAS)
        & (peak_widths < NARROW_WIDTH_COUNT)
        & _is_far_from_common_lines(peak_wavelengths)
    )
    unusual_wavelength = peak_wavelengths[np.arange(len(sigmas)), is_unusual_line.argmax(axis=1)]
    continuum_sigmas = sigmas[:, CONTINUUM_STATISTIC]
    return reasons, {
        "red_dwarf_snr": m_dwarf_sigmas,
        "second_z": np.where(has_second_z, match.alternative_z, np.nan),
        "unusual_line": np.where(is_unusual_line.any(axis=1), unusual_wavelength, np.nan),
        "odd_continuum": np.where(continuum_sigmas > MIN_GROUP_SIGMAS, continuum_sigmas, np.nan),
    }


def _find_m_dwarfs(grid: LogGrid, spectra: FittedSpectra, is_candidate: Mask) -> Doubles:
    """Return the significance of an M dwarf's bands where they fit about as well as any fringe, else NaN."""
    m_dwarf_sigmas = np.full(len(is_candidate), np.nan)
    if is_candidate.any():
        residuals = ObservedResiduals(grid, spectra.select_rows(is_candidate))
        sigmas = residuals.measure_m_dwarf()
        threshold = np.maximum(MIN_BLEND_SIGMAS, MIN_M_DWARF_TO_FRINGE_RATIO * residuals.fit_fringe().sigmas)
        m_dwarf_sigmas[is_candidate] = np.where(sigmas > threshold, sigmas, np.nan)
    return m_dwarf_sigmas


def _identify_line(wavelength: float, width_index: int) -> str | None:
    """Return the label of the nearest line to a narrow feature, or of the first under a wide one, if any."""
    offsets_km_s = np.abs(KNOWN_WAVELENGTHS / wavelength - 1) * SPEED_OF_LIGHT_KM_S
    if width_index >= RARE_LINE_WIDTH_COUNT:
        offsets_km_s = offsets_km_s[: len(LINES)]
    half_width_km_s = FILTER_WIDTHS[width_index] * STEP_KM_S / 2
    tolerance = max(MIN_LINE_TOLERANCE_KM_S, min(half_width_km_s, MAX_LINE_TOLERANCE_KM_S))
    candidates = np.flatnonzero(offsets_km_s < tolerance)
    if not len(candidates):
        return None
    # The list of lines has the most diagnostic first.
    index = offsets_km_s.argmin() if width_index < NARROW_WIDTH_COUNT else candidates[0]
    return KNOWN_LINES[int(index)].label.translate(GREEK_TO_ASCII)


def _is_far_from_common_lines(rest_wavelength: Doubles) -> Mask:
    offsets_km_s = (
        np.abs(COMMON_WAVELENGTHS / rest_wavelength[..., None] - 1).min(axis=-1) * SPEED_OF_LIGHT_KM_S
    )
    return np.asarray(offsets_km_s > MIN_UNUSUAL_OFFSET_KM_S)


def _describe_peak(wavelength: float, z: float, width_index: int, sigmas: float) -> str:
    """Return text such as "narrow emission at 5304 A rest, near [Fe XIV], 11 sigma"."""
    names = ABSORPTION_NAMES if sigmas < 0 else EMISSION_NAMES
    is_narrow = width_index < NARROW_WIDTH_COUNT
    phrases = [f"{names[width_index]} at {wavelength:.0f} A rest"]
    if not is_narrow:
        width_angstrom = FILTER_WIDTHS[width_index] * LOG_STEP * wavelength
        rounded_width = float(f"{width_angstrom:.1g}")  # to one significant figure
        phrases.append(f"about {rounded_width:.0f} A wide")
    if label := _identify_line(wavelength, width_index):
        phrases.append(f"near {label}")
    elif is_narrow and np.abs(SKY_LINES - wavelength * (1 + z)).min() < SKY_LINE_TOLERANCE_ANGSTROM:
        phrases.append("on a sky line")
    return ", ".join([*phrases, f"{abs(sigmas):.0f} sigma"])


def _describe_continuum(band_edges: Doubles, band_index: int, value: float, expected: float) -> str:
    """Return text such as "the continuum at 3100-3400 A rest is 2.10 x that of the most similar galaxies"."""
    ratio = np.sinh(value) / max(np.sinh(expected), MIN_CONTINUUM / FLUX_SOFTENING)
    band = "-".join(f"{round(edge, -1):.0f}" for edge in band_edges[band_index : band_index + 2])
    return f"the continuum at {band} A rest is {ratio:.2f} x that of the most similar galaxies"


def _describe_line_feature(feature_index: int, value: float, expected: float) -> str:
    """Return text such as "D4000 is 2.41; the most similar galaxies have 1.80"."""
    comparison = "; the most similar galaxies have"
    if feature_index == H_DELTA_FEATURE:
        return f"H-delta absorption is {value:.1f} A{comparison} {expected:.1f}"
    if feature_index == D4000_FEATURE:
        return f"D4000 is {value:.2f}{comparison} {expected:.2f}"
    if feature_index == LOG_FWHM_FEATURE:
        fwhm, expected_fwhm = np.exp(min(value, MAX_LOG_FWHM)), np.exp(min(expected, MAX_LOG_FWHM))
        return f"its lines are {fwhm:.0f} km/s wide{comparison} {expected_fwhm:.0f}"
    line = list(MEASURED_LINES.values())[feature_index]
    width, expected_width = WIDTH_SOFTENING_ANGSTROM * np.sinh([value, expected])
    subject = f"{line.label} {line.wavelength:.0f}"
    return f"{subject} has an equivalent width of {width:z.0f} A{comparison} {expected_width:z.0f}"
