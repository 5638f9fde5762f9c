"""Commands that run detectors: demo, detect, score and evaluate."""

from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import open_catalogue, output_result
from oddsky.api.cli.options import (
    ColumnOption,
    FormatOption,
    KidsSourceCountOption,
    MediumOption,
    NamesFromPositionsOption,
    OutputFormat,
    OutputOption,
    PresetFilterOption,
    PsfOption,
    ReaderOption,
    RedshiftOption,
    RedshiftTableOption,
    ReleaseOption,
    RestFrameOption,
    SampleFilterOption,
    SeedOption,
    SurveyFilterOption,
    UnitOption,
    WhereOption,
    parse_assignments,
)

app = typer.Typer()


@app.command("demo")
def run_demo(
    context: typer.Context,
    spectrum_count: Annotated[
        int, typer.Option("--spectra", min=100, help="Number of GAMA spectra.")
    ] = 2_000,
    source_count: KidsSourceCountOption = None,
) -> None:
    """Simulate, ingest and rank a survey, in a separate database on the local server."""
    from oddsky.api.demo import TOP_WITH_TRUTH_QUERY, build_demo, format_suggested_commands

    build_demo(spectrum_count, source_count)
    catalogue = open_catalogue(context, demo=True)
    typer.echo("\nThe most anomalous sources of the SIMULATED surveys, and the anomaly injected into each:\n")
    output_result(catalogue.sql(TOP_WITH_TRUTH_QUERY))
    typer.echo(format_suggested_commands(catalogue.connection))


@app.command("detect")
def run_detectors(
    context: typer.Context,
    detectors: Annotated[
        list[str] | None, typer.Argument(metavar="[DETECTOR...]", help="Detectors to run. Default: all.")
    ] = None,
    survey: SurveyFilterOption = None,
    sample: Annotated[
        str | None,
        typer.Option(help="Sample to rank: all (default), snr2.5, snr5, snr10, or one that --where defines."),
    ] = None,
    where: WhereOption = None,
    preset: Annotated[
        str, typer.Option(help="Preset of settings: default, or paper for the published settings.")
    ] = "default",
    seed: SeedOption = 0,
    headline: Annotated[
        bool, typer.Option("--headline", help="Use this sample and preset for `top` and the view outliers.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Change a setting, such as profile=bulge_disk. The runs get a derived preset. Repeatable.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Address of a Dask scheduler to run on.")
    ] = None,
) -> None:
    """Train detectors, and store their scores, vectors and models."""
    open_catalogue(context).detect(
        *(detectors or ()),
        survey=survey,
        sample=sample,
        where=where,
        preset=preset,
        seed=seed,
        headline=headline,
        settings=parse_assignments(settings, "--set"),
        scheduler=scheduler,
    )


@app.command("score")
def score_sources(
    context: typer.Context,
    against: Annotated[str, typer.Option(metavar="SURVEY", help="Survey whose stored models are used.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]", help="Files or directories to score. Without any, stale runs are rescored."
        ),
    ] = None,
    neighbour_count: Annotated[int, typer.Option("-k", min=1, help="Number of neighbours to list.")] = 5,
    sample: SampleFilterOption = None,
    preset: PresetFilterOption = None,
    columns: ColumnOption = None,
    names_from_positions: NamesFromPositionsOption = False,
    units: UnitOption = None,
    medium: MediumOption = None,
    z: RedshiftOption = None,
    redshifts: RedshiftTableOption = None,
    rest_frame: RestFrameOption = False,
    reader: ReaderOption = None,
    psf: PsfOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
    release: ReleaseOption = None,
) -> None:
    """Score new spectra, magnitudes or cutouts with a survey's stored models, without retraining."""
    result = open_catalogue(context, release).score(
        paths or (),
        against=against,
        k=neighbour_count,
        sample=sample,
        preset=preset,
        psf=psf,
        z=z,
        redshifts=redshifts,
        rest_frame=rest_frame,
        medium=medium,
        reader=reader,
        columns=parse_assignments(columns, "--column"),
        units=parse_assignments(units, "--unit"),
        names_from_positions=names_from_positions,
    )
    output_result(result, output_format, output_path)


@app.command("evaluate")
def evaluate_runs(
    context: typer.Context,
    detectors: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DETECTOR...]", help="Detectors to evaluate. Default: the headline ones."),
    ] = None,
    survey: SurveyFilterOption = None,
    sample: SampleFilterOption = None,
    preset: PresetFilterOption = None,
    top: Annotated[float, typer.Option(help="Top percentage of the ranking that counts as recovered.")] = 2.0,
    count: Annotated[int, typer.Option(help="Number of anomalies of each type to inject.")] = 150,
    seed: SeedOption = 0,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
) -> None:
    """Inject simulated anomalies into copies of your sources, and report each run's recall."""
    result = open_catalogue(context).evaluate(
        *(detectors or ()), survey=survey, sample=sample, preset=preset, top=top, count=count, seed=seed
    )
    output_result(result, output_format, output_path)
