"""The screen for spectra, which fits a model of the survey and collects each spectrum's flags and lines."""

import itertools
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.features.cross_correlation import RedshiftTemplates
from oddsky.detectors.features.line_fitting import measure_lines
from oddsky.detectors.features.pca_model import (
    MIN_TRAINING_SPECTRA,
    SPECTRA_PER_BLOCK,
    SpectrumPca,
    get_redshifts,
)
from oddsky.detectors.flags import Flag, Screen, ScreeningResult, format_exclusion_reason
from oddsky.detectors.preprocessing.log_grid import PIXEL_SELECTION, LogGrid
from oddsky.detectors.preprocessing.spectra import RestLimits
from oddsky.detectors.screening.faults.field_and_fibre import create_peak_table, find_residual_peaks
from oddsky.detectors.screening.faults.observed_frame import SKY_LINES, ObservedResiduals
from oddsky.detectors.screening.spectrum_flags import (
    flag_and_mask_raw_spectrum,
    flag_group_faults,
    flag_low_coverage,
    flag_observed_frame_faults,
    flag_wrong_redshifts,
)
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, Shape, require_equal
from oddsky.schema.records import Doubles, Indices, Source
from oddsky.schema.spectral_lines import LINE_COLUMNS

MAX_TRAINING_SPECTRA = 1_200  # faults are large, so a coarser model than the detector's suffices
# Each sky line's scatter is widened until this quantile of its residuals lies within this many sigma.
SKY_SCATTER_QUANTILE, SKY_SCATTER_SIGMAS = 0.9, 2.2


class _BlockResult(NamedTuple):
    """For each spectrum of a block: its flags, its source without pixels, its residual peaks, its lines."""

    flags: list[list[Flag]]
    sources: list[Source]
    peak_table: Indices
    lines: Doubles


@storable("spectrum_screen", sky_lines=SKY_LINES.tolist())
class SpectrumScreen(Screen):
    """Flags faults in spectra, and measures their lines.

    The optional fields are None if the survey has fewer than MIN_TRAINING_SPECTRA usable spectra.

    Attributes:
        grid: The rest-frame grid that the survey covers.
        fit: The model of the survey's spectra.
        templates: The templates that check redshifts.
        sky_scatter: The typical residual on each of SKY_LINES, in sigmas.
    """

    grid: LogGrid
    fit: SpectrumPca | None = None
    templates: RedshiftTemplates | None = None
    sky_scatter: Annotated[Doubles, Shape(len(SKY_LINES)), Bounds(1)] | None = None

    def validate(self) -> None:
        """Raise ValueError unless the optional fields are all present or all absent, and on `grid`."""
        optional_fields = {"fit": self.fit, "templates": self.templates, "sky_scatter": self.sky_scatter}
        present = [name for name, value in optional_fields.items() if value is not None]
        if 0 < len(present) < len(optional_fields):
            raise ValueError(f"expected all of fit, templates and sky_scatter, or none, got only {present}")
        if self.fit and self.templates:
            require_equal("fit.grid", self.fit.grid, self.grid)
            self.templates.check_grid(self.grid)

    @classmethod
    def train(cls, dataset: Dataset) -> Self:
        """Fit the screen to a sample of `dataset`, without the spectra that model-free flags exclude."""
        sample = dataset.sample_randomly(MAX_TRAINING_SPECTRA, np.random.default_rng(0))
        raw_sources = (source for batch in sample.iter_batches("Sampling") for source in batch)
        sources = [
            source
            for source, flags in map(flag_and_mask_raw_spectrum, raw_sources)
            if not (format_exclusion_reason(flags) or PIXEL_SELECTION.get_rejection_reason(source))
        ]
        grid = LogGrid.from_sources(sources)
        sources = [source for source in sources if not flag_low_coverage(source, grid)]
        if len(sources) < MIN_TRAINING_SPECTRA:
            return cls(grid)
        pca, fitted = SpectrumPca.fit(sources, RestLimits())
        sky_sigmas = np.abs(ObservedResiduals(pca.grid, fitted).measure_sky_residuals())
        sky_scatter = np.maximum(
            np.quantile(sky_sigmas, SKY_SCATTER_QUANTILE, axis=0) / SKY_SCATTER_SIGMAS, 1
        )
        return cls(pca.grid, pca, RedshiftTemplates.fit(fitted), sky_scatter)

    def inspect(self, dataset: Dataset) -> ScreeningResult:
        """Flag and measure each spectrum of `dataset`, then flag the faults of each field and fibre."""
        blocks = dataset.map_blocks(self._inspect_block, SPECTRA_PER_BLOCK, "Screening")
        flag_lists = [flags for block in blocks for flags in block.flags]
        sources = [source for block in blocks for source in block.sources]
        peak_table = np.concatenate([block.peak_table for block in blocks])
        for index, flag in flag_group_faults(dataset, sources, peak_table):
            flag_lists[index].append(flag)
        lines = np.concatenate([block.lines for block in blocks])
        return ScreeningResult(
            {key: flags for key, flags in zip(dataset.keys.tolist(), flag_lists, strict=True) if flags},
            dict(zip(LINE_COLUMNS, lines.T, strict=True)),
        )

    def _inspect_block(self, batch: Batch) -> _BlockResult:
        sources, flags = map(list, zip(*map(flag_and_mask_raw_spectrum, batch), strict=True))
        usable_indices = [
            i for i, source in enumerate(sources) if not PIXEL_SELECTION.get_rejection_reason(source)
        ]
        peak_table = create_peak_table(len(batch))
        lines = np.full((len(batch), len(LINE_COLUMNS)), np.nan)
        for i in usable_indices:
            flags[i] += flag_low_coverage(sources[i], self.grid)
        if usable_sources := [sources[i] for i in usable_indices]:
            spectra, z = self.grid.resample(usable_sources), get_redshifts(usable_sources)
            line_columns = measure_lines(self.grid, spectra)
            lines[usable_indices] = _convert_to_flux_units(line_columns, spectra.scale * (1 + z))
            if self.fit and self.templates and self.sky_scatter is not None:
                fitted = self.fit.fit_resampled(spectra, z)
                residuals = ObservedResiduals(self.grid, fitted)
                is_included = np.array([not format_exclusion_reason(flags[i]) for i in usable_indices])
                for index, flag in itertools.chain(
                    flag_observed_frame_faults(
                        usable_sources, residuals, line_columns["broad_snr"], self.sky_scatter
                    ),
                    flag_wrong_redshifts(self.templates, fitted),
                ):
                    if is_included[index]:
                        flags[usable_indices[index]].append(flag)
                peak_table[usable_indices] = (
                    find_residual_peaks(self.fit, fitted) * is_included[:, None, None]
                )
        return _BlockResult(flags, [replace(source, spectrum=None) for source in sources], peak_table, lines)


def _convert_to_flux_units(columns: dict[str, Doubles], flux_scale: Doubles) -> Doubles:
    """Stack LINE_COLUMNS as `[spectrum, column]`, with fluxes and their errors times `flux_scale`."""

    def has_flux_unit(name: str) -> bool:
        return name.endswith("_flux") or f"{name.removesuffix('_error')}_flux" in columns

    return np.column_stack(
        [columns[name] * flux_scale if has_flux_unit(name) else columns[name] for name in LINE_COLUMNS]
    )
