"""Commands that produce figures: show and report."""

import re
from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import open_catalogue
from oddsky.api.cli.options import (
    PresetFilterOption,
    ReleaseOption,
    SampleFilterOption,
    SourceNameArgument,
    SourceSurveyOption,
    SurveyFilterOption,
)

# A leading dash or dot would make a file name look like an option, or hide the file.
UNSAFE_FILE_NAME_CHARACTERS = r"^[-.]|[^\w.+-]"

app = typer.Typer()


@app.command("show")
def plot_source(
    context: typer.Context,
    name: SourceNameArgument,
    survey: SourceSurveyOption = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="File to write: .png, .pdf or .svg. Default: NAME.png."),
    ] = None,
    release: ReleaseOption = None,
) -> None:
    """Plot a source's spectrum or cutout with its model and residual, and print the file's path."""
    output_path = output_path or Path(re.sub(UNSAFE_FILE_NAME_CHARACTERS, "_", name) + ".png")
    open_catalogue(context, release).show(name, survey=survey, path=output_path)
    typer.echo(output_path)


@app.command("report")
def write_report(
    context: typer.Context,
    output_path: Annotated[Path, typer.Option("--output", "-o", help="File to write.")] = Path("report.html"),
    survey: SurveyFilterOption = None,
    sample: SampleFilterOption = None,
    preset: PresetFilterOption = None,
    release: ReleaseOption = None,
) -> None:
    """Write a self-contained HTML report with the papers' figures for your data, and print its path."""
    catalogue = open_catalogue(context, release)
    typer.echo(catalogue.report(output_path, survey=survey, sample=sample, preset=preset))
