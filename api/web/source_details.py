"""The data that a source's page displays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsky.api.catalogue import Catalogue
from oddsky.api.services.queries import resolve_survey
from oddsky.api.services.reconstruction import find_counterparts, find_reconstruction
from oddsky.api.web.rows import Row
from oddsky.detectors.repository.sources import read_sources
from oddsky.etl.survey_metadata import build_viewer_links
from oddsky.schema.db.connection import Connection, fetch_dict_rows
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, NotFoundError
from oddsky.schema.privacy import STRIP_PATH
from oddsky.schema.records import Source
from oddsky.schema.spectral_lines import LINES

WAVELENGTH_DECIMALS = 3
FLUX_SIGNIFICANT_DIGITS = 5

SOURCE_CONDITION = "(survey, name) = (%(survey)s, %(name)s)"
# The query for each list in a source's details, by its JSON key.
DETAIL_QUERIES = {
    "rankings": f"""
        SELECT detector, run.modality, rank, ranked, percentile, reason, is_headline
        FROM (SELECT run_id, rank, percentile, reason FROM scores WHERE {SOURCE_CONDITION}
              UNION ALL SELECT run_id, NULL, NULL, reason FROM unranked WHERE {SOURCE_CONDITION}) AS outcome
        JOIN runs AS run USING (run_id)
        WHERE is_beside_headline ORDER BY modality DESC, NOT is_headline, detector""",
    "flags": f"SELECT flag, reason, excludes FROM flags WHERE {SOURCE_CONDITION} ORDER BY flag",
    "groups": f"SELECT group_name FROM groups WHERE {SOURCE_CONDITION} ORDER BY group_name",
    "labels": f"""
        SELECT {STRIP_PATH.format("origin")}, label FROM labels
        WHERE {SOURCE_CONDITION} ORDER BY origin, label""",
    "literature": f"""
        SELECT in_simbad, simbad_id, simbad_type, papers FROM literature WHERE {SOURCE_CONDITION}""",
    "photometry": f"""
        SELECT band, nullif(measured.mag, 'NaN') AS mag,
               nullif(measured.mag - lead(measured.mag) OVER (), 'NaN') AS colour
        FROM photometry, unnest(bands, mag) AS measured (band, mag) WHERE {SOURCE_CONDITION}""",
    "verdicts": f"""
        SELECT verdict, tag, CASE WHEN %(with_notes)s THEN note END AS note, author, noted_at
        FROM verdict_history WHERE {SOURCE_CONDITION} ORDER BY verdict_id DESC""",
    "counterparts": f"""
        SELECT counterpart_survey, counterpart, status, separation_arcsec FROM counterparts
        WHERE {SOURCE_CONDITION}""",
}
LATENT_SPACES_QUERY = f"""
    SELECT space, modality
    FROM (SELECT run_id, space FROM latents WHERE {SOURCE_CONDITION}) AS latent JOIN runs USING (run_id)
    WHERE is_beside_headline ORDER BY NOT is_headline, modality DESC, space"""


def get_source_details(connection: Connection, name: str, survey: str | None, *, with_notes: bool) -> Row:
    """Return what the catalogue holds about a source, apart from its pixels.

    Args:
        connection: A connection with the release on its search path.
        name: The source's name.
        survey: Its survey, or None if only one survey has that name.
        with_notes: Whether to include the notes of verdicts.

    Returns:
        The source's row of `sources`, a list for each key of DETAIL_QUERIES, `links` to archives' viewers,
        and under `twins` the same details for each counterpart in another survey.

    Raises:
        NotFoundError: If there is no such source.
    """
    survey = resolve_survey(connection, name, survey)
    details = _fetch_details(connection, survey, name, with_notes)
    details["twins"] = [
        _fetch_details(connection, counterpart_survey, counterpart_name, with_notes)
        for counterpart_survey, counterpart_name in find_counterparts(connection, survey, name)
    ]
    return details


def fetch_neighbours(
    connection: Connection, survey: str, name: str, space: str | None, neighbour_count: int
) -> Row:
    """Return a source's nearest neighbours in a latent space.

    Args:
        connection: A connection with the release on its search path.
        survey: The source's survey.
        name: The source's name.
        space: The latent space, or None for the first in which the source has a vector.
        neighbour_count: The maximum number of neighbours.

    Returns:
        The neighbours under `sources`, the `space` searched, its `modality`, and all the source's `spaces`.
    """
    space_rows = fetch_dict_rows(connection, LATENT_SPACES_QUERY, {"survey": survey, "name": name})
    modalities = {row["space"]: row["modality"] for row in space_rows}
    space = space or next(iter(modalities), None)
    neighbours = []
    if space:
        neighbours = Catalogue.from_connection(connection).similar(
            name, neighbour_count, space=space, survey=survey
        )
    return {
        "space": space,
        "spaces": list(modalities),
        "modality": modalities.get(space),
        "sources": neighbours,
    }


def read_source(connection: Connection, survey: str, name: str, modality: Modality) -> Source:
    """Return the source `name` of `survey`, with its data of one `modality`.

    Raises:
        NotFoundError: If there is no such source, or it lacks that modality.
    """
    for source in read_sources(connection, survey, modality, [name]):
        return source
    raise NotFoundError(
        f"Unknown name: survey {survey[:MAX_QUOTED_LENGTH]!r} has no {modality} "
        f"for {name[:MAX_QUOTED_LENGTH]!r}."
    )


def fetch_spectrum_data(connection: Connection, survey: str, name: str) -> Row:
    """Return the spectrum of the source `name` of `survey`, ready for JSON.

    Returns:
        `wavelength` (observed, in air, in angstroms); `flux`, `error` and `model`, with None for a bad
        value; `flux_unit`; and the common spectral `lines` in range. `model` is None if there is no model.

    Raises:
        NotFoundError: If the source has no spectrum.
    """
    source = read_source(connection, survey, name, "spectrum")
    spectrum = source.spectrum
    assert spectrum
    reconstruction = find_reconstruction(connection, survey, source, "spectrum")
    wavelength = spectrum.air_wavelength
    visible_lines = []
    if source.z is not None:
        for line in LINES:
            observed_wavelength = line.wavelength * (1 + source.z)
            if wavelength[0] < observed_wavelength < wavelength[-1]:
                visible_lines.append({"label": line.label, "wavelength": observed_wavelength})
    return {
        "wavelength": wavelength.round(WAVELENGTH_DECIMALS).tolist(),
        "flux": _to_json_numbers(np.where(spectrum.good, spectrum.flux, np.nan)),
        "error": _to_json_numbers(spectrum.error),
        "model": _to_json_numbers(reconstruction["model"].data) if reconstruction else None,
        "flux_unit": spectrum.flux_unit,
        "lines": visible_lines,
    }


def _fetch_details(connection: Connection, survey: str, name: str, with_notes: bool) -> Row:
    parameters = {"survey": survey, "name": name, "with_notes": with_notes}
    [source_row] = fetch_dict_rows(connection, f"SELECT * FROM sources WHERE {SOURCE_CONDITION}", parameters)
    related_rows = {
        key: fetch_dict_rows(connection, query, parameters) for key, query in DETAIL_QUERIES.items()
    }
    return source_row | related_rows | {"links": build_viewer_links(source_row)}


def _to_json_numbers(values: NDArray[Any]) -> list[float | None]:
    """Round `values` to shorten their JSON, and replace those that are not finite by None."""
    return [
        float(f"{value:.{FLUX_SIGNIFICANT_DIGITS}g}") if np.isfinite(value) else None
        for value in values.tolist()
    ]
