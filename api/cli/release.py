"""The `oddsky release` commands, which manage immutable snapshots of the catalogue."""

from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.catalogue import DEFAULT_EXPORT_FORMATS
from oddsky.api.cli.context import is_terminal_table, open_catalogue, output_result, print_message
from oddsky.api.cli.options import FormatOption, OutputFormat, OutputOption, YesOption

ReleaseNameArgument = Annotated[str, typer.Argument(help="Name of the release, such as dr1.")]

app = typer.Typer(help="Create, verify, compare, export and import releases.", no_args_is_help=True)


@app.command("create")
def create_release(
    context: typer.Context,
    name: ReleaseNameArgument,
    surveys: Annotated[
        list[str] | None, typer.Option("--survey", help="Survey to include. Repeatable. Default: all.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="Title of the release.")] = None,
    authors: Annotated[
        list[str] | None, typer.Option("--author", help="Author of the release. Repeatable.")
    ] = None,
    licence: Annotated[
        str | None, typer.Option("--licence", "--license", help="Licence of the release, such as CC-BY-4.0.")
    ] = None,
    doi: Annotated[str | None, typer.Option(help="DOI that you have reserved for the release.")] = None,
    acknowledgements: Annotated[
        list[str] | None,
        typer.Option("--acknowledge", help="Text to add to the archives' acknowledgements. Repeatable."),
    ] = None,
    with_verdicts: Annotated[
        bool, typer.Option("--with-verdicts", help="Include verdicts and notes.")
    ] = False,
) -> None:
    """Create an immutable snapshot of the catalogue that a paper can cite, and print its checksum."""
    manifest = open_catalogue(context).create_release(
        name,
        surveys=surveys or (),
        title=title,
        authors=authors or (),
        licence=licence,
        doi=doi,
        acknowledgements=acknowledgements or (),
        with_verdicts=with_verdicts,
    )
    typer.echo(manifest["checksum"])


@app.command("list")
def list_releases(
    context: typer.Context, output_format: FormatOption = OutputFormat.TABLE, output_path: OutputOption = None
) -> None:
    """List the releases, oldest first."""
    output_result(open_catalogue(context).releases(), output_format, output_path)


@app.command("verify")
def verify_release(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME|DIR", help="Name of a release, or the directory of an export.")
    ],
) -> None:
    """Check that a release has not changed since it was created, and print its checksum."""
    if "/" in name:  # a path is verified without connecting to a database
        from oddsky.api.services.releases import verify_bundle

        manifest = verify_bundle(Path(name)).manifest.entries
    else:
        manifest = open_catalogue(context).verify_release(name)
    print_message(f"{name} is unchanged since it was created.")
    typer.echo(manifest["checksum"])


@app.command("diff")
def diff_releases(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="Name of the earlier release.")],
    new: Annotated[str, typer.Argument(help="Name of the later release, or live.")] = "live",
    top: Annotated[
        int,
        typer.Option("--top", "-n", min=1, help="Report sources that enter or leave this many top ranks."),
    ] = 100,
    output_format: FormatOption = OutputFormat.TABLE,
    output_path: OutputOption = None,
) -> None:
    """Summarise the changes between two releases. With --format csv, --format json or -o, list each one."""
    summary = is_terminal_table(output_format, output_path)
    result = open_catalogue(context).diff_releases(old, new, top=top, summary=summary)
    output_result(result, output_format, output_path)


@app.command("export")
def export_release(
    context: typer.Context,
    name: ReleaseNameArgument,
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", help="Directory to create.")],
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            help="Format in addition to Parquet: fits, votable or csv. Repeatable. Default: fits, votable.",
        ),
    ] = None,
    pixels: Annotated[bool, typer.Option("--pixels", help="Include spectra and cutouts.")] = False,
    with_notes: Annotated[
        bool,
        typer.Option("--with-notes", help="Export the release even if its flag names are private comments."),
    ] = False,
) -> None:
    """Write a release as files, with a ReadMe, its manifest and checksums."""
    path = open_catalogue(context).export_release(
        name,
        output_directory,
        formats=formats or DEFAULT_EXPORT_FORMATS,
        pixels=pixels,
        with_notes=with_notes,
    )
    typer.echo(path)


@app.command("import")
def import_release(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Directory of an exported release.")],
    name: Annotated[
        str | None, typer.Option(help="Name to give the release. Default: its original name.")
    ] = None,
) -> None:
    """Verify an exported release, load it into the database, and print its checksum."""
    manifest = open_catalogue(context).import_release(directory, name=name)
    typer.echo(manifest["checksum"])


@app.command("drop")
def drop_release(context: typer.Context, name: ReleaseNameArgument, yes: YesOption = False) -> None:
    """Delete a release."""
    if not yes:
        typer.confirm(f"Delete the release {name}?", abort=True, err=True)
    open_catalogue(context).drop_release(name)
