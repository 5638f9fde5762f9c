"""The report: the reference papers' figures for a catalogue's runs, as one self-contained HTML file."""

import base64
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure

from oddsky.api.plotting import galleries, networks, rankings
from oddsky.api.plotting.style import render_png
from oddsky.api.progress import track_progress
from oddsky.api.services.session import Session
from oddsky.detectors.repository.runs import StoredRun, fetch_current_runs
from oddsky.schema.exceptions import NotFoundError
from oddsky.schema.version import get_version

AGREEMENT_ROW_LIMIT = 20
AGREEMENT_QUERY = """
    SELECT joint_rank, name, counterpart, detectors, percentiles, found_together, expected_by_chance
    FROM agreement WHERE survey = coalesce(%s, survey) ORDER BY joint_rank LIMIT %s"""


@dataclass(frozen=True)
class ReportSection:
    """A type of figure in the report. A section without any figure is omitted.

    Attributes:
        title: Its heading.
        caption: The text that explains its figures.
        plot: Takes the catalogue and a run, and returns a figure, or None if the section does not apply.
        combines_runs: Whether `plot` instead takes all of a survey's runs at once.
    """

    title: str
    caption: str
    plot: Callable[[Session, Any], Figure | None]
    combines_runs: bool = False


REPORT_SECTIONS = (
    ReportSection(
        "Scores",
        "Distribution of each detector's anomaly scores. The red line is the score at rank "
        f"{rankings.HIGHLIGHTED_RANK_COUNT}, and the dashed line is the two-sigma threshold.",
        rankings.plot_score_distributions,
        combines_runs=True,
    ),
    ReportSection(
        "Score against S/N or magnitude",
        "Anomaly score against S/N for spectra, and otherwise against r magnitude, with the "
        f"{rankings.HIGHLIGHTED_RANK_COUNT} top-ranked sources in red. A trend indicates that the detector "
        "responds to noise or brightness.",
        rankings.plot_score_against_quality,
        combines_runs=True,
    ),
    ReportSection(
        "Outlier gallery",
        "Each detector's top-ranked sources. Where a model exists, it is drawn in red over a spectrum, and a "
        "stamp is followed by its model and residual.",
        galleries.plot_outlier_gallery,
    ),
    ReportSection(
        "Spectra sorted by score",
        "Rest-frame spectra at evenly spaced ranks, one in each row, with the highest score at the top.",
        galleries.plot_sorted_spectra,
    ),
    ReportSection(
        "Outliers' colours",
        "Colour-colour and colour-magnitude diagrams, with each detector's two-sigma outliers in red.",
        rankings.plot_outlier_colours,
    ),
    ReportSection(
        "Feature importance",
        "Importance of each input feature to the random forest.",
        rankings.plot_feature_importances,
    ),
    ReportSection(
        "Losses",
        "Each term of the loss by epoch, on the training and validation sets. The dashed line marks the "
        "epoch whose weights the model uses.",
        networks.plot_losses,
    ),
    ReportSection(
        "Latent distributions and traversals",
        "Left: the distribution of each latent dimension, with the standard normal prior. Right: spectra "
        "decoded along that dimension, from -2 (blue) to +2 (red) standard deviations about the mean.",
        networks.plot_latent_traversals,
    ),
    ReportSection(
        "Fitted structure",
        "Left: skewness against scatter of each stamp's residual, with two-sigma outliers in red. Right: "
        "distributions of the fitted radius, axis ratio and Sérsic index.",
        networks.plot_structures,
    ),
    ReportSection(
        "Maps",
        "t-SNE map of each detector's latent vectors, coloured by percentile and by available properties.",
        rankings.plot_maps,
    ),
)


def render_report(catalogue: Session, survey: str | None, sample: str | None, preset: str | None) -> str:
    """Return the report's HTML for each detector's current run.

    Args:
        catalogue: The catalogue or release to report on.
        survey: The only survey to include, or None for all.
        sample: The sample whose runs to include, or None for each detector's preferred run.
        preset: The same for the preset.

    Raises:
        NotFoundError: If no run matches.
    """
    runs = fetch_current_runs(catalogue.connection, survey, sample, preset)
    if not runs:
        raise NotFoundError(
            f"There is no such run to report on (survey: {survey or 'any'}, sample: {sample or 'any'}, "
            f"preset: {preset or 'any'}). Run `oddsky detect` first."
        )
    surveys = []
    for survey_name, run_group in itertools.groupby(runs, lambda run: run.survey):
        survey_runs = list(run_group)
        sections = list(_render_sections(catalogue, survey_name, survey_runs))
        surveys.append({"name": survey_name, "runs": survey_runs, "sections": sections})
    template_text = (files("oddsky.api.plotting") / "report.html").read_text("utf-8")
    template: jinja2.Template = jinja2.Template(template_text, autoescape=True)
    return template.render(
        surveys=surveys,
        agreement_rows=catalogue.connection.execute(
            AGREEMENT_QUERY, [survey, AGREEMENT_ROW_LIMIT]
        ).fetchall(),
        version=get_version(),
        date=datetime.now(UTC).date(),
    )


def _render_sections(catalogue: Session, survey: str, runs: Sequence[StoredRun]) -> Iterator[dict[str, Any]]:
    """Yield the title, caption and base64-encoded PNGs of each section that applies to a survey."""
    for section in track_progress(REPORT_SECTIONS, f"Drawing {survey}"):
        plot = partial(section.plot, catalogue)
        figures = [plot(runs)] if section.combines_runs else map(plot, runs)
        images = [base64.b64encode(render_png(figure)).decode() for figure in figures if figure]
        if images:
            yield {"title": section.title, "caption": section.caption, "images": images}
