"""The points of the scatter plots: the t-SNE map and the BPT diagram."""

from typing import Any, Literal

from pydantic import BaseModel

from oddsky.api.web.rankings import OptionalText, Ranking, select_ranking
from oddsky.schema.db.connection import Connection, fetch_dict_rows
from oddsky.schema.exceptions import require_known

PlotType = Literal["map", "bpt"]

TOP_POINT_COUNT = 500
SAMPLED_POINT_COUNT = 5_000
UNBOUNDED = 1e30  # a finite axis limit beyond every coordinate
# The columns that can colour the points, by view.
COLOUR_COLUMNS = {
    "scores": ("percentile", "score"),
    "sources": ("z", "snr", "ra", "dec", "mag_u", "mag_g", "mag_r", "mag_i", "fibre"),
    "lines": ("h_alpha_ew", "oiii_ew", "oii_ew", "d4000", "h_delta_a", "line_fwhm"),
    "structures": ("radius", "axis_ratio", "sersic_index"),
}
COLOUR_INDEX_BANDS = (("u", "g"), ("g", "r"), ("r", "i"))
COORDINATE_QUERIES: dict[PlotType, str] = {
    "map": "SELECT survey, name, map_x, map_y FROM maps WHERE run_id = %(run_id)s",
    "bpt": "SELECT survey, name, log_nii_h_alpha, log_oiii_h_beta FROM bpt WHERE survey = %(survey)s",
}
# Within the axis limits: a deterministic random sample, and the sources with the listed ranks.
POINTS_QUERY = """
    WITH visible AS NOT MATERIALIZED (
        SELECT * FROM ({coordinates}) AS coordinates (survey, name, x, y)
        WHERE x BETWEEN %(x_min)s AND %(x_max)s AND y BETWEEN %(y_min)s AND %(y_max)s
    ), point AS (
        (SELECT * FROM visible ORDER BY hashtext(name) LIMIT %(sample_size)s)
        UNION
        SELECT visible.*
        FROM (SELECT survey, name FROM scores WHERE run_id = %(run_id)s AND rank = ANY (%(ranks)b)) AS ranked,
             LATERAL (
                 SELECT * FROM visible WHERE (survey, name) = (ranked.survey, ranked.name) LIMIT 1
             ) AS visible
    )
    SELECT name, x::real, y::real, ({colour} LIMIT 1)::real AS colour FROM point ORDER BY colour NULLS FIRST
"""


def _build_colour_queries() -> dict[str, str]:
    """Return the subquery that gives a point's value, for each property that can colour the points."""
    template = "SELECT {} FROM {} WHERE (survey, name) = (point.survey, point.name)"
    queries = {}
    for view, columns in COLOUR_COLUMNS.items():
        run_condition = " AND run_id = %(run_id)s" if view == "scores" else ""
        for column in columns:
            queries[column] = template.format(column, view) + run_condition
    for blue, red in COLOUR_INDEX_BANDS:
        queries[f"{blue}-{red}"] = template.format(f"mag_{blue} - mag_{red}", "sources")
    return queries


COLOUR_QUERIES = _build_colour_queries()


class ScatterPlotParameters(BaseModel):
    """The query parameters that select a run, the property that colours the points, and the axis limits."""

    survey: OptionalText = None
    space: OptionalText = None
    colour: str = "percentile"
    x_min: float = -UNBOUNDED
    x_max: float = UNBOUNDED
    y_min: float = -UNBOUNDED
    y_max: float = UNBOUNDED

    @property
    def is_unbounded(self) -> bool:
        """Whether no axis limit is set."""
        return min(-self.x_min, self.x_max, -self.y_min, self.y_max) >= UNBOUNDED


def filter_plottable_rankings(rankings: list[Ranking], plot_type: PlotType) -> list[Ranking]:
    """Return the `rankings` that suit `plot_type`: a map needs vectors, and the BPT diagram spectra."""
    if plot_type == "map":
        return [ranking for ranking in rankings if ranking.dimensions]
    return [ranking for ranking in rankings if ranking.modality == "spectrum"]


def select_plot_ranking(rankings: list[Ranking], parameters: ScatterPlotParameters) -> Ranking:
    """Return the first of `rankings` with the survey and latent space in `parameters`.

    Raises:
        CatalogueStateError: If there is none.
    """
    return select_ranking(rankings, survey=parameters.survey, detector=parameters.space)


def fetch_points(
    connection: Connection, plot_type: PlotType, ranking: Ranking, parameters: ScatterPlotParameters
) -> dict[str, list[Any]]:
    """Return the top-ranked sources within the axis limits, and a deterministic sample of the rest.

    Args:
        connection: A connection with the release on its search path.
        plot_type: The plot whose coordinates to return.
        ranking: The run that supplies the ranks and the map.
        parameters: The colour property and the axis limits.

    Returns:
        The columns `name`, `x`, `y` and `colour`, in ascending order of `colour`.

    Raises:
        InvalidInputError: If the colour property is unknown.
    """
    require_known("colour", parameters.colour, COLOUR_QUERIES)
    ranks = list(range(1, TOP_POINT_COUNT + 1))
    sample_size = SAMPLED_POINT_COUNT
    if plot_type == "map" and parameters.is_unbounded:
        # The full map has every ranked source, so evenly spaced ranks are a sample that needs no scan.
        ranks += range(1, ranking.source_count + 1, 1 + ranking.source_count // SAMPLED_POINT_COUNT)
        sample_size = 0
    query = POINTS_QUERY.format(
        coordinates=COORDINATE_QUERIES[plot_type], colour=COLOUR_QUERIES[parameters.colour]
    )
    query_parameters = parameters.model_dump() | {
        "run_id": ranking.run_id,
        "survey": ranking.survey,
        "ranks": ranks,
        "sample_size": sample_size,
    }
    points = fetch_dict_rows(connection, query, query_parameters)
    return {column: [point[column] for point in points] for column in ("name", "x", "y", "colour")}
