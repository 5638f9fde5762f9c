"""Commands that annotate sources: flag, simbad, verdict and propose."""

from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import open_catalogue, output_result
from oddsky.api.cli.options import (
    ColumnOption,
    FormatOption,
    ModalityFilterOption,
    OutputFormat,
    OutputOption,
    RankingLimitOption,
    ReleaseOption,
    SourceNameArgument,
    SourceSurveyOption,
    SurveyFilterOption,
    parse_assignments,
)
from oddsky.schema.exceptions import InvalidInputError

app = typer.Typer()


@app.command("flag")
def flag_sources(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Names of sources in one survey.")
    ] = None,
    list_path: Annotated[
        Path | None, typer.Option("--list", metavar="FILE", help="Read the sources' names from this file.")
    ] = None,
    exclude: Annotated[
        bool, typer.Option("--exclude", help="Exclude the sources from every ranking.")
    ] = False,
    clear: Annotated[
        str | None, typer.Option(metavar="FLAG", help="Overrule this automatic flag, or with 'all' each one.")
    ] = None,
    z: Annotated[float | None, typer.Option("--z", help="Corrected redshift of a single source.")] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Delete exclusions, overruled flags and corrected redshifts.")
    ] = False,
    note: Annotated[str | None, typer.Option(help="Note to store with --exclude, --clear or --z.")] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Measure the automatic flags' recall on this list of faults."),
    ] = None,
    survey: SourceSurveyOption = None,
    columns: ColumnOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show sources' flags, exclude sources, overrule a flag, or correct a redshift."""
    has_changes = exclude or clear or undo or z is not None
    source_arguments = [argument for argument in (names, list_path, against) if argument]
    if len(source_arguments) != 1:
        raise typer.BadParameter("specify exactly one of NAME..., --list FILE and --against FILE")
    if against and has_changes:
        raise typer.BadParameter("--against cannot be combined with --exclude, --clear, --z or --undo")
    if against and note:
        raise InvalidInputError("--against stores nothing, so it cannot be combined with --note.")
    column_roles = parse_assignments(columns, "--column")
    catalogue = open_catalogue(context, release)
    if against:
        result = catalogue.score_flags(against, survey=survey, columns=column_roles)
    else:
        result = catalogue.flag(
            *(names or ()),
            listed=list_path,
            exclude=exclude,
            clear=clear,
            z=z,
            undo=undo,
            note=note,
            survey=survey,
            columns=column_roles,
        )
    if not (list_path and has_changes):  # a list can have thousands of rows, so only its summary is logged
        output_result(result, output_format, output_path)


@app.command("simbad")
def query_simbad(
    context: typer.Context,
    count: RankingLimitOption = 100,
    survey: SurveyFilterOption = None,
    modality: ModalityFilterOption = None,
    radius_arcsec: Annotated[float, typer.Option("--radius", help="Search radius in arcseconds.")] = 3.0,
    again: Annotated[
        bool, typer.Option("--again", help="Repeat the lookup of sources that have a stored result.")
    ] = False,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
) -> None:
    """Look up the most anomalous sources in SIMBAD, and store the matches in the view literature."""
    result = open_catalogue(context).simbad(
        count, survey=survey, modality=modality, radius_arcsec=radius_arcsec, again=again
    )
    output_result(result, output_format, output_path)


@app.command("verdict")
def record_verdict(
    context: typer.Context,
    name: SourceNameArgument,
    verdict: Annotated[
        str | None,
        typer.Argument(metavar="[VERDICT]", help="Verdict to record: interesting, ordinary or artefact."),
    ] = None,
    tag: Annotated[str | None, typer.Option(help="Short classification, such as lens.")] = None,
    note: Annotated[str | None, typer.Option(help="Free text to store with the verdict.")] = None,
    author: Annotated[
        str | None, typer.Option(help="Author of the verdict. Default: ODDSKY_AUTHOR, or your login name.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw the author's current verdict.")] = False,
    survey: SourceSurveyOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    release: ReleaseOption = None,
) -> None:
    """Record or withdraw a verdict on a source, and show the source's verdict history."""
    result = open_catalogue(context, release).verdict(
        name, verdict, tag=tag, note=note, author=author, undo=undo, survey=survey
    )
    output_result(result, output_format)


@app.command("propose")
def propose_sources(
    context: typer.Context,
    count: RankingLimitOption = 10,
    survey: SurveyFilterOption = None,
    modality: ModalityFilterOption = None,
    tag: Annotated[
        str | None, typer.Option(help="Count only interesting verdicts with this tag as relevant.")
    ] = None,
    author: Annotated[str | None, typer.Option(help="Use only this author's verdicts.")] = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """List the sources to inspect next: those without a verdict that most resemble the interesting ones."""
    result = open_catalogue(context, release).propose(
        count, survey=survey, modality=modality, tag=tag, author=author
    )
    output_result(result, output_format, output_path)
