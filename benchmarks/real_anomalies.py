"""On real SDSS spectra: recall of broad-line AGN, the fraction that screening excludes, and line fluxes."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks.baselines import compute_library_scores, compute_scores, is_in_top
from benchmarks.harness import SEED, SHARED_DATA, Workspace, print_result
from benchmarks.mixed_spectra import SpectrumMixer
from benchmarks.real_spectra import SpectrumLibrary
from benchmarks.spectrum_anomalies import compute_screened_scores
from oddsky.api import Catalogue
from oddsky.detectors.preprocessing.spectra import RestFrameFlux
from oddsky.schema.records import Source

SPZLINE_NAMES = {
    "h_alpha": "H_alpha",
    "h_beta": "H_beta",
    "oiii": "[O_III] 5007",
    "oi": "[O_I] 6300",
    "nii": "[N_II] 6583",
    "sii_6716": "[S_II] 6716",
    "sii_6731": "[S_II] 6730",
}


def create_agn_samples(library: SpectrumLibrary, seed: int) -> list[list[Source]]:
    """Return five samples, each of ten AGN and then the galaxies, with like redshifts and noise."""
    rng = np.random.default_rng(seed)
    binned = [source for source in library.sources if source.spectrum.medium == "vacuum"]
    ordinary = library.resample_sources(
        [source for source in binned if source.classification in ("star-forming", "composite", "quenched")]
    )
    agn = rng.permutation(
        library.resample_sources([source for source in binned if source.classification == "broad-line-agn"])
    )
    # SDSS's AGN were selected by H-alpha, which stays in range up to this redshift.
    mixer = SpectrumMixer(library, rng, max_z=0.3)
    return [
        [mixer.create_source(index, rest_flux=row) for index, row in enumerate([*agn_group, *ordinary])]
        for agn_group in np.split(agn, 5)
    ]


def measure_line_errors(catalogue: Catalogue, paths: list[Path]) -> dict[str, np.ndarray]:
    """Return, by line, the relative differences from SDSS's fluxes in `paths` where SDSS's S/N is over 10."""
    lines_by_name = {row["name"]: row for row in catalogue.sql("TABLE lines").filled(np.nan)}
    errors = {}
    for path in paths:
        table = fits.getdata(path, "SPZLINE", memmap=False)
        measured_lines = lines_by_name.get(path.name.removeprefix("spec-").partition(".")[0])
        for name, sdss_name in SPZLINE_NAMES.items():
            [(flux, error)] = [
                (row["LINEAREA"], row["LINEAREA_ERR"]) for row in table if row["LINENAME"] == sdss_name
            ]
            if measured_lines and flux > 10 * error > 0:
                errors.setdefault(name, []).append(
                    np.nan_to_num(abs(measured_lines[f"{name}_flux"] / flux - 1), nan=1)
                )
    return {name: np.array(values) for name, values in errors.items()}


def run_benchmark(workspace: Workspace) -> None:
    """Measure on real spectra. The line fitter was tuned on the even-numbered files, so use the others."""
    if not SHARED_DATA.is_dir():
        return
    recalls = {}
    for sources in create_agn_samples(SpectrumLibrary(SHARED_DATA), SEED):
        scores = {"spectrum_residual": compute_screened_scores(sources)[0]}
        scores["spectrum_urf, paper"] = compute_scores("spectrum_urf", sources, preset="paper")
        scores |= compute_library_scores(RestFrameFlux().compute_features(sources))
        scores["lowest S/N first"] = -np.array([source.snr for source in sources])
        for name, values in scores.items():
            recalls.setdefault(name, []).append(is_in_top(values, 0.05)[:10].mean())
    for name, values in recalls.items():
        print_result(f"Broad-line AGN in the top 5% of {len(sources)}, {name}", f"{np.mean(values):.2f}")
    with workspace.create_catalogue("real") as catalogue:
        catalogue.ingest_spectra(SHARED_DATA / "sdss" / "spectra", survey="sdss")
        [run] = catalogue.detect("spectrum_residual")
        print_result(
            "sdss/spectra that are ranked", f"{run['ranked']} of {len(catalogue.sql('TABLE sources'))}"
        )
        errors = measure_line_errors(catalogue, sorted((SHARED_DATA / "sdss" / "spectra").iterdir())[1::2])
    for name, values in (errors | {"all": np.concatenate(list(errors.values()))}).items():
        print_result(f"Median difference from SPZLINE, {name} ({len(values)})", f"{np.median(values):.3f}")
