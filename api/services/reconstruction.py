"""The stored models' reconstructions of sources, and their decoding of latent vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from astropy.table import Table

from oddsky.api.services.queries import require_survey, resolve_survey
from oddsky.detectors.base import (
    ImageReconstruction,
    ReconstructingModel,
    SpectrumReconstruction,
    get_model_class,
)
from oddsky.detectors.flags import mask_pixels
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.flags import fetch_masking_flags
from oddsky.detectors.repository.runs import StoredRun, create_missing_run_error, fetch_current_runs
from oddsky.detectors.repository.sources import read_sources
from oddsky.detectors.spectrum.vae import SpectrumAutoencoder, VaeModel
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import InvalidInputError, NotFoundError, OddskyError
from oddsky.schema.records import Source

# The view `counterparts` is searchable only by spectrum, so the reverse direction starts from the sources
# within 5 arcsec.
SELECT_COUNTERPARTS = """
    SELECT counterpart_survey, counterpart FROM counterparts
    WHERE (survey, name, status) = (%(survey)s, %(name)s, 'matched')
    UNION ALL
    SELECT reverse_match.* FROM sources AS target, cone(target.ra, target.dec, 5) AS nearby, LATERAL (
        SELECT survey, name FROM counterparts
        WHERE (survey, name) = (nearby.survey, nearby.name)
          AND (counterpart_survey, counterpart, status) = (target.survey, target.name, 'matched') OFFSET 0
    ) AS reverse_match
    WHERE (target.survey, target.name) = (%(survey)s, %(name)s)
"""


def decode_latents(
    connection: Connection, latents: Any, survey: str | None, sample: str | None, preset: str | None
) -> Table:
    """Decode latent vectors of `spectrum_vae` to rest-frame spectra.

    Args:
        connection: A connection to the live catalogue or to a release.
        latents: One vector, or a `[vector, dimension]` array.
        survey: The run's survey. It may be None if only one survey has a run.
        sample: The run's sample, or None for any.
        preset: The run's preset, or None for any.

    Returns:
        The columns `rest_wavelength` and `flux`. For several vectors, `flux` is `[pixel, vector]`.

    Raises:
        NotFoundError: If no run matches.
        InvalidInputError: If several surveys match, or `latents` has the wrong shape or is not finite.
    """
    require_survey(connection, survey)
    runs = _require_runs(connection, [SpectrumAutoencoder.name], survey, sample, preset)
    if len(runs) > 1:
        surveys = ", ".join(run.survey for run in runs)
        raise InvalidInputError(f"The survey is ambiguous. Choose from: {surveys}.")
    model = runs[0].load_model(connection)
    assert isinstance(model, VaeModel)
    vectors = np.asarray(latents, np.float32)
    requirement = f"Each latent vector of this run must be {model.vae.latent_count} finite numbers"
    if vectors.ndim not in (1, 2) or vectors.shape[-1] != model.vae.latent_count:
        raise InvalidInputError(f"{requirement}, got the shape {vectors.shape}.")
    if not np.isfinite(vectors).all():
        raise InvalidInputError(f"{requirement}, got NaN or infinity.")
    return Table(
        {"rest_wavelength": model.rest_wavelength, "flux": model.vae.decode(vectors).T},
        units={"rest_wavelength": "Angstrom"},
        descriptions={"rest_wavelength": "In air", "flux": "In units of a spectrum's median flux"},
    )


def reconstruct_source(
    connection: Connection,
    name: str,
    detector: str | None,
    survey: str | None,
    sample: str | None,
    preset: str | None,
) -> Table:
    """Return a source's data with its model and residual.

    Args:
        connection: A connection to the live catalogue or to a release.
        name: The source's name.
        detector: The detector, or None for the first suitable one in the registry, where spectra come first.
        survey: The source's survey. It may be None if the name is unique.
        sample: The run's sample, or None for any.
        preset: The run's preset, or None for any.

    Returns:
        One row per pixel of a spectrum. For a stamp, one row per pixel row, so that each column is an image.

    Raises:
        InvalidInputError: If `detector` has no reconstruction, or rejects the source.
        NotFoundError: If no run matches, or the source has no data of the runs' modalities.
    """
    supported_detectors = list_reconstructing_detectors()
    if detector is not None and detector not in supported_detectors:
        raise InvalidInputError(
            f"The detector {detector!r} has no reconstruction. Choose from: {', '.join(supported_detectors)}."
        )
    survey = resolve_survey(connection, name, survey)
    runs = _require_runs(connection, [detector] if detector else supported_detectors, survey, sample, preset)
    for run in runs:
        if sources := read_sources(connection, survey, run.modality, [name]):
            return _reconstruct_source(connection, run, sources[0])
    modalities = dict.fromkeys(run.modality for run in runs)
    raise NotFoundError(f"{name} has no {' or '.join(modalities)} to reconstruct.")


def find_reconstruction(
    connection: Connection, survey: str, source: Source, modality: Modality
) -> Table | None:
    """Reconstruct a source with the first detector of a modality that supports it and has run.

    Args:
        connection: A connection to the live catalogue or to a release.
        survey: The source's survey.
        source: The source, with its data of `modality`.
        modality: The type of data to reconstruct.

    Returns:
        A table as from `reconstruct`, or None if there is no such run or its model cannot be applied.
    """
    for run in fetch_current_runs(connection, survey):
        if run.modality == modality and run.detector in list_reconstructing_detectors():
            try:
                return _reconstruct_source(connection, run, source)
            except OddskyError:
                return None
    return None


def find_counterparts(connection: Connection, survey: str, name: str) -> list[tuple[str, str]]:
    """Return the survey and name of each source that `counterparts` matches with `name` of `survey`."""
    return connection.execute(SELECT_COUNTERPARTS, {"survey": survey, "name": name}).fetchall()


def list_reconstructing_detectors() -> list[str]:
    """Return the names of the detectors whose models are a ReconstructingModel, in the registry's order."""
    return [
        name
        for name, detector in DETECTORS.items()
        if detector.modality in _TABLE_BUILDERS and issubclass(get_model_class(detector), ReconstructingModel)
    ]


def _reconstruct_source(connection: Connection, run: StoredRun, source: Source) -> Table:
    model = run.load_model(connection)
    assert isinstance(model, ReconstructingModel)
    source = mask_pixels(source, fetch_masking_flags(connection, run, source.name))
    if rejection_reason := model.get_rejection_reason(source):
        raise InvalidInputError(f"{run.detector} cannot reconstruct {source.name}: {rejection_reason}.")
    table = _TABLE_BUILDERS[run.modality](source, model.reconstruct(source))
    table.meta = {"name": source.name, "detector": run.detector, "run_id": run.run_id, **table.meta}
    return table


def _build_spectrum_table(source: Source, model_flux: SpectrumReconstruction) -> Table:
    spectrum = source.spectrum
    assert spectrum
    columns = {
        "flux": spectrum.flux,
        "error": spectrum.error,
        "model": model_flux,
        "residual": spectrum.flux - model_flux,
    }
    units = dict.fromkeys(columns, spectrum.flux_unit) | {"wavelength": "Angstrom"}
    return Table({"wavelength": spectrum.wavelength, **columns}, units=units)


def _build_image_table(source: Source, reconstruction: ImageReconstruction) -> Table:
    assert source.image
    pixels, model_pixels, stamps = reconstruction
    columns = {"pixels": pixels, "model": model_pixels, "residual": pixels - model_pixels}
    metadata = {
        "sky": float(stamps.sky[0]),
        "noise": float(stamps.noise[0]),
        "cd_arcsec": stamps.to_sky[0].tolist(),
    }
    return Table(columns, units=dict.fromkeys(columns, source.image.flux_unit), meta=metadata)


_TABLE_BUILDERS: dict[Modality, Callable[[Source, Any], Table]] = {
    "spectrum": _build_spectrum_table,
    "image": _build_image_table,
}


def _require_runs(
    connection: Connection,
    detectors: Sequence[str],
    survey: str | None,
    sample: str | None,
    preset: str | None,
) -> list[StoredRun]:
    runs = [
        run for run in fetch_current_runs(connection, survey, sample, preset) if run.detector in detectors
    ]
    if not runs:
        raise create_missing_run_error(detectors, survey, sample, preset)
    return runs
