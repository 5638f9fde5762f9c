"""Commands that query the catalogue: top, similar, status, sql and compare."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import is_terminal_table, open_catalogue, output_result, print_message
from oddsky.api.cli.options import (
    ColumnOption,
    FormatOption,
    ModalityFilterOption,
    OutputFormat,
    OutputOption,
    PresetFilterOption,
    RankingLimitOption,
    ReleaseOption,
    SampleFilterOption,
    SourceNameArgument,
    SourceSurveyOption,
    SurveyFilterOption,
    WhereOption,
    parse_assignments,
)
from oddsky.api.formatting import print_table
from oddsky.api.services.results import DeferredResult

MAX_PRINTED_MISSES = 25
RECOVERY_TEMPLATE = (
    "{detector} on {survey} (sample {sample}, preset {preset}) ranks {ranked_here:,} of the {listed:,} "
    "listed sources.\nIt ranks {rankable:,} of the list's {targets:,} targets, and has {found:,} in its top "
    "{top:,} ({found_by_chance:.1f} expected by chance)."
)
CORRELATION_TEMPLATE = (
    "Among the sources that both rank, Spearman's rho is {spearman:.3f}, and {top_overlap:,} are in both top "
    "{top:,} lists ({overlap_by_chance:.1f} expected by chance)."
)

app = typer.Typer()


@app.command("top")
def list_top_sources(
    context: typer.Context,
    count: RankingLimitOption = 10,
    survey: SurveyFilterOption = None,
    modality: ModalityFilterOption = None,
    where: WhereOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """List the most anomalous sources of each survey and modality."""
    result = open_catalogue(context, release).top(count, survey=survey, modality=modality, where=where)
    row_count = output_result(result, output_format, output_path)
    if row_count == 0:
        print_message("No ranked source matches. Run `oddsky status` to see what has been ranked.")


@app.command("similar")
def list_similar_sources(
    context: typer.Context,
    name: SourceNameArgument,
    count: Annotated[int, typer.Option("--limit", "-k", "-n", min=1, help="Number of neighbours.")] = 10,
    space: Annotated[
        str | None, typer.Option(help="Detector whose vectors are compared. Default: the headline detector.")
    ] = None,
    where: WhereOption = None,
    survey: SourceSurveyOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """List a source's nearest neighbours in a detector's latent space."""
    result = open_catalogue(context, release).similar(name, count, space=space, where=where, survey=survey)
    output_result(result, output_format, output_path)


@app.command("status")
def print_status(
    context: typer.Context,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """Count the ranked, excluded and unscored sources of each survey, and report stale runs."""
    catalogue = open_catalogue(context, release)
    row_count = output_result(catalogue.status(), output_format, output_path)
    if row_count == 0:
        print_message("The catalogue is empty. Run `oddsky ingest`, or try `oddsky demo`.")
    for message in catalogue.describe_stale_runs():
        print_message(message)


@app.command("sql")
def run_sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(help="SQL to run, such as 'SELECT * FROM outliers LIMIT 5'.")],
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """Run SQL, and print or save the result."""
    output_result(open_catalogue(context, release).sql(query), output_format, output_path)


@app.command("compare")
def compare_ranking(
    context: typer.Context,
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="List of source names, optionally with scores or types.")
    ],
    top: Annotated[
        int, typer.Option("--top", "-n", min=1, help="Number of leading ranks that count as recovered.")
    ] = 100,
    detector: Annotated[
        str | None, typer.Option(help="Detector to compare. Default: the headline detector.")
    ] = None,
    survey: SurveyFilterOption = None,
    sample: SampleFilterOption = None,
    preset: PresetFilterOption = None,
    columns: ColumnOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """Compare a run's ranking with a published list or table of scores."""
    comparison = open_catalogue(context, release).compare(
        path,
        top=top,
        detector=detector,
        survey=survey,
        sample=sample,
        preset=preset,
        columns=parse_assignments(columns, "--column"),
    )
    [summary] = comparison.summary.fetch_dicts()
    summary_text = RECOVERY_TEMPLATE.format(**summary)
    if summary["spearman"] is not None:
        summary_text += "\n" + CORRELATION_TEMPLATE.format(**summary)
    if not is_terminal_table(output_format, output_path):
        print_message(summary_text)
        output_result(comparison.targets, output_format, output_path)
        return
    typer.echo(f"{summary_text}\n")
    output_result(comparison.by_type)
    if summary["found"] < summary["targets"]:
        _print_missed_targets(comparison.targets, recovered_count=summary["found"])


def _print_missed_targets(targets: DeferredResult, recovered_count: int) -> None:
    column_names, rows, _ = targets.fetch_rows()
    missed_rows = rows[recovered_count:]  # the rows are in order of rank
    heading = f"{len(missed_rows):,} missed."
    if len(missed_rows) > MAX_PRINTED_MISSES:
        heading += f" The first {MAX_PRINTED_MISSES} follow; use --format csv or -o FILE for every target."
    typer.echo(f"\n{heading}\n")
    print_table(sys.stdout, column_names or (), missed_rows[:MAX_PRINTED_MISSES])
