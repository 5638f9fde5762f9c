"""Report figures that show the data of many sources."""

from collections.abc import Sequence
from typing import NamedTuple

from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oddsky.api.plotting import panels
from oddsky.api.plotting.style import add_axes_grid, count_grid_rows, create_figure
from oddsky.api.services.reconstruction import find_reconstruction
from oddsky.api.services.session import Session
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.preprocessing.spectra import RestFrameFlux
from oddsky.detectors.repository.runs import StoredRun
from oddsky.detectors.repository.sources import read_sources
from oddsky.schema.enums import Modality
from oddsky.schema.records import Source


class GalleryLayout(NamedTuple):
    """The arrangement of a gallery.

    Attributes:
        source_count: The number of top-ranked sources to draw.
        sources_per_row: The number of them in each row.
        panels_per_source: The number of axes that each one occupies.
        row_height_inches: The height of a row.
    """

    source_count: int
    sources_per_row: int
    panels_per_source: int
    row_height_inches: float


GALLERY_LAYOUTS: dict[Modality, GalleryLayout] = {
    "spectrum": GalleryLayout(source_count=6, sources_per_row=1, panels_per_source=1, row_height_inches=1.8),
    "photometry": GalleryLayout(
        source_count=12, sources_per_row=4, panels_per_source=1, row_height_inches=1.8
    ),
    "image": GalleryLayout(
        source_count=12, sources_per_row=3, panels_per_source=panels.STAMP_PANEL_COUNT, row_height_inches=1.65
    ),
}
HEADING_HEIGHT_INCHES = 0.3
TITLE_FONT_SIZE = 8
MAX_SORTED_SPECTRA = 600

TOP_SOURCES_QUERY = "SELECT name, rank, reason FROM scores WHERE run_id = %s ORDER BY rank LIMIT %s"
EVENLY_SPACED_RANKS_QUERY = """
    SELECT name FROM scores JOIN (SELECT run_id, ranked FROM runs) AS runs USING (run_id)
    WHERE run_id = %s AND (rank - 1) %% (1 + ranked / %s) = 0 ORDER BY rank"""


def plot_sorted_spectra(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot rest-frame spectra at evenly spaced ranks of `run`, or return None if it ranks no spectra."""
    if run.modality != "spectrum":
        return None
    names = catalogue.sql(EVENLY_SPACED_RANKS_QUERY, [run.run_id, MAX_SORTED_SPECTRA])["name"].tolist()
    sources = read_sources(catalogue.connection, run.survey, "spectrum", names)
    features = RestFrameFlux(least_coverage=0).adapt_to_dataset(Dataset.from_sources(sources))
    usable_sources = [source for source in sources if not features.get_rejection_reason(source)]
    fluxes = features.compute_features(usable_sources)
    with create_figure(height_inches=3.2) as figure:
        axes = figure.subplots()
        image = axes.imshow(fluxes, vmin=0.3, vmax=2, aspect="auto", extent=(*features.rest_range, 0, 100))
        figure.colorbar(image, label="flux / median", pad=0.01)
        axes.set(title=run.detector, xlabel="rest wavelength [Å]", ylabel="percentile")
    return figure


def plot_outlier_gallery(catalogue: Session, run: StoredRun) -> Figure:
    """Plot the data of the top-ranked sources of `run`, with any models."""
    layout = GALLERY_LAYOUTS[run.modality]
    top_rows = catalogue.sql(TOP_SOURCES_QUERY, [run.run_id, layout.source_count])
    sources = read_sources(catalogue.connection, run.survey, run.modality, top_rows["name"].tolist())
    row_count = count_grid_rows(len(top_rows), layout.sources_per_row)
    panel_count = layout.panels_per_source
    with create_figure(layout.row_height_inches * row_count + HEADING_HEIGHT_INCHES) as figure:
        figure.suptitle(run.detector, x=0.005, ha="left", weight="bold")
        grid = add_axes_grid(figure, panel_count * len(top_rows), panel_count * layout.sources_per_row)
        for index, (source, row) in enumerate(zip(sources, top_rows, strict=True)):
            source_panels = grid[index * panel_count : (index + 1) * panel_count]
            reconstruction = find_reconstruction(catalogue.connection, run.survey, source, run.modality)
            _draw_gallery_entry(source_panels, source, reconstruction, row["rank"], row["reason"])
    return figure


def _draw_gallery_entry(
    source_panels: Sequence[Axes], source: Source, reconstruction: Table | None, rank: int, reason: str
) -> None:
    first_axes = source_panels[0]
    title = f"{rank}. {source.name}"
    if source.spectrum:
        panels.draw_spectrum(first_axes, source.spectrum, source.z, reconstruction)
        title += f", z = {source.z:.4f}: {reason}"
    elif source.photometry:
        panels.draw_magnitudes(first_axes, source.photometry)
        title += f"\n{reason}"
    elif source.image:
        panels.draw_stamp(source_panels, source.image, reconstruction)
        for axes in source_panels:
            axes.set_title("")
            axes.set_axis_off()
    # A blank title reserves the height. The text is left out of the layout, so that a long one overlaps the
    # adjacent panels instead of shrinking them.
    first_axes.set_title("\n" * title.count("\n") + " ", fontsize=TITLE_FONT_SIZE)
    first_axes.text(0, 1.03, title, transform=first_axes.transAxes, fontsize=TITLE_FONT_SIZE, in_layout=False)
