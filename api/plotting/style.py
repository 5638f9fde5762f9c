"""The colours, matplotlib settings and layout that all figures use."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, NullFormatter

DATA_COLOUR = "#22262b"
MODEL_COLOUR = "#d1495b"
OUTLIER_COLOUR = MODEL_COLOUR
MUTED_COLOUR = "#9aa5b1"
ACCENT_COLOUR = "#00798c"
THRESHOLD_COLOUR = "0.3"
FIGURE_WIDTH_INCHES = 12
FIGURE_DPI = 110
# A logarithmic axis whose limits have a greater ratio has one tick in a decade instead of three.
MAX_DENSE_TICK_RATIO = 300
RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[ACCENT_COLOUR, MODEL_COLOUR, "#edae49", "#30638e", MUTED_COLOUR]),
    "legend.frameon": False,
    "text.parse_math": False,  # dollar signs in a source's name must not start mathtext
    "text.usetex": False,
}


class InlineFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


@contextmanager
def create_figure(height_inches: float) -> Iterator[Figure]:
    """Yield a figure `height_inches` high. RC_PARAMS apply to all that is drawn within the block."""
    with matplotlib.rc_context(RC_PARAMS):
        figure = InlineFigure((FIGURE_WIDTH_INCHES, height_inches), dpi=FIGURE_DPI, layout="constrained")
        yield figure
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log":
                    _set_log_ticks(axis)


def count_grid_rows(panel_count: int, column_count: int) -> int:
    """Return the number of rows that `panel_count` panels fill in a grid of `column_count` columns."""
    return math.ceil(panel_count / column_count)


def add_axes_grid(figure: Figure, panel_count: int, column_count: int) -> list[Axes]:
    """Add panels to a figure, row by row, and return them.

    Args:
        figure: An empty figure.
        panel_count: The number of panels.
        column_count: The length of a row. A partial row's panels keep the same width.
    """
    row_count = count_grid_rows(panel_count, column_count)
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _set_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with ordinary numbers. Its default labels need mathtext, which is off."""
    minimum, maximum = sorted(axis.get_view_interval())
    multiples = (1,) if maximum > MAX_DENSE_TICK_RATIO * minimum else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
