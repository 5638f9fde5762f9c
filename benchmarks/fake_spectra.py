"""Ranks of the thesis's six types of fake spectra (section 3.1.2), 50 of each, among simulated spectra."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from benchmarks.harness import SEED, Workspace, print_result
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.registry import DETECTORS
from oddsky.etl.readers.spectra.gama import read_gama
from oddsky.schema.records import Source

FAKE_TYPES = ("left-right flip", "top-bottom flip", "extra lines", "sine", "noise", "flat line")
COUNT_PER_TYPE = 50


def create_fake(source: Source, fake_type: str, rng: np.random.Generator) -> Source:
    """Return a fake of `fake_type` made from `source`. The amplitudes are not from the thesis."""
    flux = source.spectrum.flux
    error = source.spectrum.error
    wavelength = source.spectrum.wavelength
    median_flux = np.nanmedian(flux)
    lines = np.exp(-0.5 * ((wavelength - rng.uniform(4800, 8500, (3, 1))) / 3) ** 2).sum(axis=0)
    flux = {
        "left-right flip": flux[::-1],
        "top-bottom flip": 2 * median_flux - flux,
        "extra lines": flux + rng.uniform(1, 4) * median_flux * lines,
        "sine": median_flux * (1 + 0.5 * np.sin(2 * np.pi * wavelength / rng.uniform(100, 600))),
        "noise": median_flux * rng.uniform(0, 2, len(flux)),
        "flat line": np.full(len(flux), median_flux),
    }[fake_type]
    error = error[::-1] if fake_type == "left-right flip" else error
    return replace(source, spectrum=replace(source.spectrum, flux=np.float32(flux), error=error.copy()))


def run_benchmark(workspace: Workspace) -> None:
    """Train on spectra of S/N >= 5 with the fakes included, as the thesis did, and report their ranks."""
    rng = np.random.default_rng(SEED)
    sources = [read_gama(path)[0] for path in sorted(workspace.simulation.directory.glob("gama/*/*.fit"))]
    sources = [source for source in sources if source.snr >= 5]
    for index in range(COUNT_PER_TYPE * len(FAKE_TYPES)):
        sources[index] = create_fake(sources[index], FAKE_TYPES[index // COUNT_PER_TYPE], rng)
    print_result(f"Median percentile among {len(sources):,} of: {', '.join(FAKE_TYPES)}", "")
    models = {}
    configurations = [
        (name, "default") for name, detector in DETECTORS.items() if detector.modality == "spectrum"
    ]
    for name, preset in [*configurations, ("spectrum_urf", "paper")]:
        models[name] = (
            DETECTORS[name]
            .from_preset(preset)
            .fit(replace(Dataset.from_sources(sources), models=models), seed=0)
        )
        scores = np.concatenate(
            [models[name].score(batch).score for batch in Dataset.from_sources(sources).iter_batches()]
        )
        percentiles = 100 * rankdata(np.nan_to_num(scores, nan=np.inf)) / len(scores)
        medians = np.median(
            percentiles[: COUNT_PER_TYPE * len(FAKE_TYPES)].reshape(len(FAKE_TYPES), COUNT_PER_TYPE), axis=1
        )
        print_result(f"{name}, {preset}", ", ".join(f"{median:.1f}" for median in medians))
