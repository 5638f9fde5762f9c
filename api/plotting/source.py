"""The figure of `oddsky show`: the data and ranks of one source and its counterparts."""

from typing import NamedTuple

from matplotlib.figure import Figure, SubFigure

from oddsky.api.plotting import panels
from oddsky.api.plotting.style import create_figure
from oddsky.api.services.reconstruction import find_counterparts, find_reconstruction
from oddsky.detectors.repository.runs import fetch_current_runs
from oddsky.detectors.repository.sources import read_sources
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality
from oddsky.schema.records import Source

TEXT_LINE_HEIGHT_INCHES = 0.19
TEXT_TOP_MARGIN_INCHES = 0.1
TEXT_TOTAL_MARGIN_INCHES = 0.25
SPECTRUM_ROW_HEIGHT_INCHES = 4.2
IMAGING_ROW_HEIGHT_INCHES = 2.9
SEPARATOR = "    "

PROPERTIES_QUERY = "SELECT ra, dec, z, snr FROM sources WHERE (survey, name) = (%s, %s)"
PROPERTY_FORMATS = ("RA {:.5f}", "Dec {:.5f}", "z {:.4f}", "S/N {:.1f}")
# A line for each run: the source's rank and reason, or why it is not ranked.
RANK_LINES_QUERY = """
    SELECT format('%%s: %%s', detector, outcome)
    FROM (SELECT run_id, detector, survey, name,
                 format('rank %%s, percentile %%s; %%s', rank, round(percentile::numeric, 1), reason)
                     AS outcome
          FROM scores
          UNION ALL SELECT run_id, detector, survey, name, 'not ranked; ' || reason FROM unranked) AS outcomes
    WHERE (survey, name) = (%s, %s) AND run_id = ANY (%s) ORDER BY run_id
"""
# A line for each flag that masks pixels without excluding the source.
MASK_LINES_QUERY = """
    SELECT format('%%s, masked: %%s', flag, reason) FROM flags
    WHERE (survey, name) = (%s, %s) AND NOT excludes ORDER BY flag"""


class _SurveySource(NamedTuple):
    survey: str
    source: Source


class _TextLine(NamedTuple):
    text: str
    font_weight: str


def plot_source(connection: Connection, survey: str, name: str) -> Figure:
    """Plot a source's ranks, spectrum, stamp and magnitudes, with any models and residuals.

    Data that the source lacks is taken from its counterparts in other surveys.

    Args:
        connection: A connection to the catalogue or a release.
        survey: The source's survey.
        name: The name of an existing source.
    """
    keys = [(survey, name), *find_counterparts(connection, survey, name)]
    with_spectrum = _read_first_source(connection, keys, "spectrum")
    with_image = _read_first_source(connection, keys, "image")
    with_photometry = _read_first_source(connection, keys, "photometry")
    text_lines = [line for key in keys for line in _describe_source(connection, *key)]

    text_height = TEXT_LINE_HEIGHT_INCHES * len(text_lines) + TEXT_TOTAL_MARGIN_INCHES
    row_heights = [text_height]
    if with_spectrum:
        row_heights.append(SPECTRUM_ROW_HEIGHT_INCHES)
    if with_image or with_photometry:
        row_heights.append(IMAGING_ROW_HEIGHT_INCHES)
    with create_figure(sum(row_heights)) as figure:
        rows = iter(figure.subfigures(len(row_heights), height_ratios=row_heights, squeeze=False).flat)
        _draw_text_row(next(rows), text_lines, text_height)
        if with_spectrum:
            _draw_spectrum_row(next(rows), connection, with_spectrum)
        if with_image or with_photometry:
            _draw_imaging_row(next(rows), connection, with_image, with_photometry)
    return figure


def _read_first_source(
    connection: Connection, keys: list[tuple[str, str]], modality: Modality
) -> _SurveySource | None:
    """Return the first source among the (survey, name) `keys` that has data of `modality`."""
    for survey, name in keys:
        for source in read_sources(connection, survey, modality, [name]):
            return _SurveySource(survey, source)
    return None


def _describe_source(connection: Connection, survey: str, name: str) -> list[_TextLine]:
    """Return a heading with the source's properties, and then its ranks and masking flags."""
    [property_values] = connection.execute(PROPERTIES_QUERY, [survey, name])
    properties = [
        template.format(value)
        for template, value in zip(PROPERTY_FORMATS, property_values, strict=True)
        if value is not None
    ]
    run_ids = [run.run_id for run in fetch_current_runs(connection, survey)]
    details = connection.execute(RANK_LINES_QUERY, [survey, name, run_ids]).fetchall()
    details += connection.execute(MASK_LINES_QUERY, [survey, name])
    heading = _TextLine(SEPARATOR.join([f"{name} ({survey})", *properties]), "bold")
    return [heading, *(_TextLine(SEPARATOR + text, "normal") for (text,) in details)]


def _draw_text_row(row: SubFigure, lines: list[_TextLine], height_inches: float) -> None:
    for index, line in enumerate(lines):
        top = 1 - (TEXT_TOP_MARGIN_INCHES + TEXT_LINE_HEIGHT_INCHES * index) / height_inches
        row.text(0.01, top, line.text, va="top", weight=line.font_weight)


def _draw_spectrum_row(row: SubFigure, connection: Connection, with_spectrum: _SurveySource) -> None:
    survey, source = with_spectrum
    spectrum = source.spectrum
    assert spectrum
    reconstruction = find_reconstruction(connection, survey, source, "spectrum")
    if reconstruction:
        flux_axes, bottom_axes = row.subplots(2, sharex=True, height_ratios=[3, 1])
    else:
        flux_axes = bottom_axes = row.subplots()
    panels.draw_spectrum(flux_axes, spectrum, source.z, reconstruction)
    flux_axes.set_ylabel(f"flux [{spectrum.flux_unit}]" if spectrum.flux_unit else "flux")
    flux_axes.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))
    if reconstruction:
        panels.draw_residual(bottom_axes, spectrum, reconstruction["residual"].data)
    bottom_axes.set_xlabel("observed wavelength [Å]")


def _draw_imaging_row(
    row: SubFigure,
    connection: Connection,
    with_image: _SurveySource | None,
    with_photometry: _SurveySource | None,
) -> None:
    *stamp_panels, magnitude_axes = row.subplots(1, panels.STAMP_PANEL_COUNT + 1)
    if with_image and with_image.source.image:
        reconstruction = find_reconstruction(connection, with_image.survey, with_image.source, "image")
        panels.draw_stamp(stamp_panels, with_image.source.image, reconstruction)
        stamp_panels[0].set(xlabel="arcsec east", ylabel="arcsec north")
    if with_photometry and with_photometry.source.photometry:
        panels.draw_magnitudes(magnitude_axes, with_photometry.source.photometry)
    for axes in (*stamp_panels, magnitude_axes):
        axes.set_visible(axes.has_data())
