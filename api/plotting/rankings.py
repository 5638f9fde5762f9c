"""Report figures of the scores, feature importances and maps of any detector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oddsky.api.plotting.style import (
    MUTED_COLOUR,
    OUTLIER_COLOUR,
    THRESHOLD_COLOUR,
    add_axes_grid,
    count_grid_rows,
    create_figure,
)
from oddsky.api.services.session import Session
from oddsky.detectors.repository.runs import StoredRun
from oddsky.schema.records import Doubles

MAX_SAMPLED_POINTS = 20_000
HIGHLIGHTED_RANK_COUNT = 100
RUNS_PER_ROW = 3
SCORE_BIN_COUNT = 60
MAX_LINEAR_SCALE_RATIO = 30  # of the highest score to the lowest
MAX_MAP_PANELS = 4
MAP_COLOUR_PERCENTILES = (1, 99)
# A map's markers divide a total area among them, within limits. The unit is the square point.
MAP_TOTAL_MARKER_AREA = 6_000
MAP_MARKER_AREA_RANGE = (0.5, 12)
COLUMN_LABELS = {
    "percentile": "percentile",
    "z": "redshift",
    "snr": "S/N",
    "mag_r": "r",
    "u_g": "u - g",
    "g_r": "g - r",
    "r_i": "r - i",
}
MAP_COLOUR_COLUMNS = ("percentile", "g_r", "z", "mag_r", "snr")  # in order of preference
COLOUR_DIAGRAM_AXES = (("g_r", "u_g"), ("g_r", "r_i"), ("mag_r", "g_r"))

# Selects a run's highlighted ranks, and evenly spaced ranks among the rest.
SAMPLE_CONDITION = f"""(
    rank <= {HIGHLIGHTED_RANK_COUNT}
    OR rank %% (SELECT 1 + ranked / {MAX_SAMPLED_POINTS} FROM runs WHERE run_id = %(run_id)s) = 0)"""
SCORES_QUERY = """
    SELECT two_sigma_score, ARRAY(SELECT score FROM scores WHERE run_id = runs.run_id ORDER BY rank) AS scores
    FROM runs WHERE run_id = %s"""
IMPORTANCES_QUERY = "SELECT feature, importance FROM importances WHERE run_id = %s ORDER BY position"
MAP_QUERY = f"""
    SELECT map_x, map_y, percentile, z, snr, mag_r, mag_g - mag_r AS g_r
    FROM maps JOIN scores USING (survey, name, run_id) JOIN sources USING (survey, name)
    WHERE run_id = %(run_id)s AND {SAMPLE_CONDITION} ORDER BY md5(name)"""
COLOURS_QUERY = f"""
    SELECT mag_u - mag_g AS u_g, mag_g - mag_r AS g_r, mag_r - mag_i AS r_i, mag_r, is_two_sigma
    FROM scores JOIN sources USING (survey, name)
    WHERE run_id = %(run_id)s AND {SAMPLE_CONDITION} AND mag_u + mag_g + mag_r + mag_i IS NOT NULL"""


def plot_score_distributions(catalogue: Session, runs: Sequence[StoredRun]) -> Figure:
    """Plot a histogram of scores for each of `runs`, with its top-rank and two-sigma thresholds."""
    with create_figure(height_inches=2.6 * count_grid_rows(len(runs), RUNS_PER_ROW)) as figure:
        for axes, run in zip(add_axes_grid(figure, len(runs), RUNS_PER_ROW), runs, strict=True):
            [row] = catalogue.sql(SCORES_QUERY, [run.run_id])
            scores = row["scores"]  # in descending order
            is_log_scale = _needs_log_scale(scores)
            bins = SCORE_BIN_COUNT
            if is_log_scale:
                bins = np.geomspace(scores[-1], scores[0], SCORE_BIN_COUNT).tolist()
            axes.hist(scores, bins, log=True)
            axes.axvline(scores[:HIGHLIGHTED_RANK_COUNT][-1], color=OUTLIER_COLOUR, linewidth=1)
            axes.axvline(row["two_sigma_score"], color=THRESHOLD_COLOUR, linewidth=1, linestyle="--")
            axes.set(title=run.detector, xlabel="score", xscale="log" if is_log_scale else "linear")
        figure.axes[0].set_ylabel("sources")
    return figure


def plot_score_against_quality(catalogue: Session, runs: Sequence[StoredRun]) -> Figure | None:
    """Plot the scores of `runs` against S/N or r magnitude, or return None if no source has either."""
    samples = []
    for run in runs:
        column = "snr" if run.modality == "spectrum" else "mag_r"
        table = catalogue.sql(
            f"""SELECT {column}, score, rank FROM scores JOIN sources USING (survey, name)
                WHERE run_id = %(run_id)s AND {column} > 0 AND {SAMPLE_CONDITION}""",
            {"run_id": run.run_id},
        )
        if table:
            samples.append((run, column, table))
    if not samples:
        return None
    with create_figure(height_inches=2.8 * count_grid_rows(len(samples), RUNS_PER_ROW)) as figure:
        grid = add_axes_grid(figure, len(samples), RUNS_PER_ROW)
        for axes, (run, column, table) in zip(grid, samples, strict=True):
            _draw_points(axes, table[column], table["score"], table["rank"] <= HIGHLIGHTED_RANK_COUNT)
            axes.set(title=run.detector, xlabel=COLUMN_LABELS[column], ylabel="score")
            axes.set(xscale="log" if column == "snr" else "linear")
            axes.set(yscale="log" if _needs_log_scale(table["score"]) else "linear")
    return figure


def plot_feature_importances(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot the feature importances of `run`, or return None if it has none."""
    table = catalogue.sql(IMPORTANCES_QUERY, [run.run_id])
    if not table:
        return None
    with create_figure(height_inches=2.8) as figure:
        axes = figure.subplots()
        if run.modality == "spectrum":
            axes.plot(table["feature"].astype(float), table["importance"], linewidth=0.7)
            axes.set_xlabel("rest wavelength [Å]")
        else:
            axes.bar(range(len(table)), table["importance"])
            axes.set_xticks(range(len(table)), table["feature"], rotation=90)
        axes.set(title=run.detector, ylabel="importance")
    return figure


def plot_maps(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot the t-SNE map of `run`, coloured by each available property, or return None if it has no map."""
    table = catalogue.sql(MAP_QUERY, {"run_id": run.run_id})
    properties = {column: _to_float_array(table, column) for column in MAP_COLOUR_COLUMNS}
    columns = [column for column, values in properties.items() if np.isfinite(values).any()][:MAX_MAP_PANELS]
    if not columns:
        return None
    marker_area = float(np.clip(MAP_TOTAL_MARKER_AREA / len(table), *MAP_MARKER_AREA_RANGE))
    with create_figure(height_inches=2.9) as figure:
        for axes, column in zip(add_axes_grid(figure, len(columns), MAX_MAP_PANELS), columns, strict=True):
            values = properties[column]
            vmin, vmax = np.nanpercentile(values, MAP_COLOUR_PERCENTILES)
            points = axes.scatter(
                table["map_x"], table["map_y"], s=marker_area, c=values, vmin=vmin, vmax=vmax, linewidths=0
            )
            figure.colorbar(points, shrink=0.8)
            axes.set(title=f"{run.detector}: {COLUMN_LABELS[column]}", aspect="equal")
            axes.set_axis_off()
    return figure


def plot_outlier_colours(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot the two-sigma outliers of `run` on colour diagrams, or return None without ugri magnitudes."""
    table = catalogue.sql(COLOURS_QUERY, {"run_id": run.run_id})
    if not table:
        return None
    panel_count = len(COLOUR_DIAGRAM_AXES)
    with create_figure(height_inches=3) as figure:
        grid = add_axes_grid(figure, panel_count, panel_count)
        for axes, (x_column, y_column) in zip(grid, COLOUR_DIAGRAM_AXES, strict=True):
            _draw_points(axes, table[x_column], table[y_column], table["is_two_sigma"])
            axes.set(xlabel=COLUMN_LABELS[x_column], ylabel=COLUMN_LABELS[y_column])
        grid[0].set_title(run.detector)
    return figure


def _draw_points(axes: Axes, x: Any, y: Any, is_outlier: Any) -> None:
    axes.scatter(x[~is_outlier], y[~is_outlier], s=3, c=MUTED_COLOUR, alpha=0.5, linewidths=0)
    axes.scatter(x[is_outlier], y[is_outlier], s=6, c=OUTLIER_COLOUR, linewidths=0)


def _needs_log_scale(scores: Doubles) -> bool:
    return bool(scores.max() > MAX_LINEAR_SCALE_RATIO * scores.min() > 0)


def _to_float_array(table: Table, column: str) -> Doubles:
    """Return a column with NaN for its masked values."""
    return np.asarray(np.ma.filled(table[column].data, np.nan), float)
