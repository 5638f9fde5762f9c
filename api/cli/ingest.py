"""Commands that supply and remove a survey's data: the `ingest` group, simulate and remove."""

from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import open_catalogue, print_message
from oddsky.api.cli.options import (
    ColumnOption,
    KidsSourceCountOption,
    MediumOption,
    NamesFromPositionsOption,
    PsfOption,
    ReaderOption,
    RedshiftOption,
    RedshiftTableOption,
    RestFrameOption,
    SeedOption,
    UnitOption,
    YesOption,
    parse_assignments,
)

ARCHIVE_PANEL = "Archive options"
PATHS_HELP = "Files, or directories to search recursively."

PathsArgument = Annotated[list[Path], typer.Argument(metavar="PATH...", help=PATHS_HELP)]
TargetSurveyOption = Annotated[
    str, typer.Option(help="Survey to load into. Each survey is ranked separately.")
]
ReplaceOption = Annotated[
    bool, typer.Option("--replace", help="Overwrite different data that is stored under the same name.")
]
SizeOption = Annotated[
    int | None,
    typer.Option(help="Fixed side of cutouts, in pixels. Default: 32, and more for large galaxies."),
]
WeightsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Inverse-variance map of a single image.")
]
ArchiveWhereOption = Annotated[
    str | None,
    typer.Option(
        metavar="SQL", help="Additional condition on the archive's columns.", rich_help_panel=ARCHIVE_PANEL
    ),
]

app = typer.Typer(help="Load data into the catalogue from files or an archive.", no_args_is_help=True)
top_level_app = typer.Typer()


@app.command("gama")
def ingest_gama(
    context: typer.Context,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH...]", help=PATHS_HELP)] = None,
    survey: TargetSurveyOption = "gama",
    replace: ReplaceOption = False,
    archive_version: Annotated[
        str | None,
        typer.Option(metavar="DR3|DR4", help="Data release. Default: DR3.", rich_help_panel=ARCHIVE_PANEL),
    ] = None,
    archive_where: ArchiveWhereOption = None,
    query_path: Annotated[
        Path | None,
        typer.Option(
            "--query",
            metavar="FILE",
            help="File with a SELECT that returns SPECID and URL, to use instead of the default query.",
            rich_help_panel=ARCHIVE_PANEL,
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="Maximum number of spectra to download.", rich_help_panel=ARCHIVE_PANEL),
    ] = None,
) -> None:
    """Load GAMA's spectrum files or, without PATH, download the 130,000 spectra of Formsma (2020)."""
    open_catalogue(context).ingest_gama(
        paths or None,
        survey=survey,
        archive_version=archive_version,
        archive_where=archive_where,
        query=query_path.read_text("utf-8-sig", errors="replace") if query_path else None,
        limit=limit,
        replace=replace,
    )


@app.command("kids")
def ingest_kids(
    context: typer.Context,
    catalogues: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CATALOGUE...]", help="Catalogue files, or directories of them."),
    ] = None,
    images: Annotated[
        list[Path] | None, typer.Option(metavar="PATH...", help="r-band images, or directories of them.")
    ] = None,
    survey: TargetSurveyOption = "kids",
    columns: ColumnOption = None,
    units: UnitOption = None,
    names_from_positions: NamesFromPositionsOption = False,
    size: SizeOption = None,
    psf: PsfOption = None,
    weights: WeightsOption = None,
    replace: ReplaceOption = False,
    tiles: Annotated[
        list[str] | None,
        typer.Option(
            "--tile",
            metavar="NAME...",
            help="Tiles to download, such as KIDS_185.0_-0.5.",
            rich_help_panel=ARCHIVE_PANEL,
        ),
    ] = None,
    cone: Annotated[
        tuple[str, str, str] | None,
        typer.Option(
            metavar="RA DEC RADIUS",
            help="Region to download. RA and DEC are in degrees; RADIUS is in arcseconds, or as in 5arcmin.",
            rich_help_panel=ARCHIVE_PANEL,
        ),
    ] = None,
    reference_survey: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="SURVEY",
            help="Download the counterparts of this survey's sources. Default: gama.",
            rich_help_panel=ARCHIVE_PANEL,
        ),
    ] = None,
    archive_where: ArchiveWhereOption = None,
    cuts: Annotated[
        bool,
        typer.Option(
            help="Require measured ugri, and r and i between 16 and 22 mag.", rich_help_panel=ARCHIVE_PANEL
        ),
    ] = True,
    stamps: Annotated[
        bool, typer.Option(help="Download cutouts as well as photometry.", rich_help_panel=ARCHIVE_PANEL)
    ] = True,
) -> None:
    """Load KiDS catalogues and extract a cutout for each source or, without files, download both."""
    # In `--tile A B`, the parser takes B as a positional argument.
    if tiles and catalogues and not any(Path(argument).exists() for argument in catalogues):
        tiles, catalogues = tiles + catalogues, None
    open_catalogue(context).ingest_kids(
        catalogues or None,
        images=images or None,
        survey=survey,
        tiles=tiles or (),
        cone=cone,
        beside=reference_survey,
        archive_where=archive_where,
        cuts=cuts,
        stamps=stamps,
        size=size,
        psf=psf,
        weights=weights,
        columns=parse_assignments(columns, "--column"),
        units=parse_assignments(units, "--unit"),
        names_from_positions=names_from_positions,
        replace=replace,
    )


@app.command("spectra")
def ingest_spectra(
    context: typer.Context,
    paths: PathsArgument,
    survey: TargetSurveyOption,
    z: RedshiftOption = None,
    redshifts: RedshiftTableOption = None,
    rest_frame: RestFrameOption = False,
    medium: MediumOption = None,
    reader: ReaderOption = None,
    columns: ColumnOption = None,
    units: UnitOption = None,
    names_from_positions: NamesFromPositionsOption = False,
    replace: ReplaceOption = False,
) -> None:
    """Load spectra: SDSS, DESI, 2dfdr, text, tables, and any format that specutils reads."""
    open_catalogue(context).ingest_spectra(
        paths,
        survey=survey,
        z=z,
        redshifts=redshifts,
        rest_frame=rest_frame,
        medium=medium,
        reader=reader,
        columns=parse_assignments(columns, "--column"),
        units=parse_assignments(units, "--unit"),
        names_from_positions=names_from_positions,
        replace=replace,
    )


@app.command("photometry")
def ingest_photometry(
    context: typer.Context,
    paths: PathsArgument,
    survey: TargetSurveyOption,
    columns: ColumnOption = None,
    units: UnitOption = None,
    names_from_positions: NamesFromPositionsOption = False,
    replace: ReplaceOption = False,
) -> None:
    """Load tables of magnitudes or fluxes."""
    open_catalogue(context).ingest_photometry(
        paths,
        survey=survey,
        columns=parse_assignments(columns, "--column"),
        units=parse_assignments(units, "--unit"),
        names_from_positions=names_from_positions,
        replace=replace,
    )


@app.command("images")
def ingest_images(
    context: typer.Context,
    paths: PathsArgument,
    survey: TargetSurveyOption,
    size: SizeOption = None,
    psf: PsfOption = None,
    weights: WeightsOption = None,
    errors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="1-sigma error map of a single image.")
    ] = None,
    pixel_scale: Annotated[
        float | None, typer.Option(help="Arcseconds per pixel, for cutouts that have no WCS.")
    ] = None,
    replace: ReplaceOption = False,
) -> None:
    """Extract a cutout for each of a survey's sources or, if it has no catalogue, load ready-made cutouts."""
    open_catalogue(context).ingest_images(
        paths,
        survey=survey,
        size=size,
        psf=psf,
        weights=weights,
        errors=errors,
        pixel_scale=pixel_scale,
        replace=replace,
    )


@app.command("labels")
def ingest_labels(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, directories, or VizieR ids such as J/A+A/624/A13."),
    ],
    survey: Annotated[str, typer.Option(help="Survey whose sources are labelled.")],
    origin: Annotated[
        str | None, typer.Option(help="Name to store the labels under. Default: the file name or VizieR id.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="Label to assign to every row.")] = None,
    radius_arcsec: Annotated[
        float, typer.Option("--radius", help="Maximum separation for a match by position, in arcseconds.")
    ] = 1.0,
    columns: ColumnOption = None,
    units: UnitOption = None,
    replace: ReplaceOption = False,
) -> None:
    """Label sources from an external catalogue, matching by name or else by position."""
    open_catalogue(context).ingest_labels(
        paths,
        survey=survey,
        origin=origin,
        label=label,
        radius_arcsec=radius_arcsec,
        columns=parse_assignments(columns, "--column"),
        units=parse_assignments(units, "--unit"),
        replace=replace,
    )


@top_level_app.command("simulate")
def simulate_survey(
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", help="New or empty directory.")],
    spectrum_count: Annotated[int, typer.Option("--spectra", min=0, help="Number of GAMA spectra.")] = 2_000,
    source_count: KidsSourceCountOption = None,
    seed: SeedOption = 0,
) -> None:
    """Write the files of a simulated GAMA and KiDS survey, with a table of its injected anomalies."""
    from oddsky.api.demo import write_simulation

    write_simulation(output_directory, spectrum_count, source_count, seed)


@top_level_app.command("remove")
def remove_survey(
    context: typer.Context,
    survey: Annotated[str, typer.Argument(help="Name of the survey.")],
    yes: YesOption = False,
) -> None:
    """Delete a survey with its runs, labels, verdicts, exclusions and corrections. Releases are kept."""
    catalogue = open_catalogue(context)
    contents = catalogue.count_survey_contents(survey)
    summary = (
        f"{contents.source_count:,} sources, {contents.verdict_count:,} verdicts, "
        f"{contents.label_count:,} labels, {contents.override_count:,} exclusions or overruled flags, "
        f"and {contents.corrected_redshift_count:,} redshift corrections"
    )
    if not yes:
        typer.confirm(f"Delete {survey}, with {summary}?", abort=True, err=True)
    deleted = catalogue.remove(survey)
    print_message(f"Removed {survey}: {deleted.runs:,} runs, {summary}.")
