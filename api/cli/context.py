"""The context of a command: the catalogue that it uses, and the output of its results."""

import sys
from pathlib import Path

import typer

from oddsky.api.catalogue import Catalogue
from oddsky.api.cli.options import OutputFormat
from oddsky.api.formatting import print_table
from oddsky.api.services.results import DeferredResult
from oddsky.api.services.session import open_session
from oddsky.etl.writers.text import write_csv, write_json

PRINT_FUNCTIONS = {
    OutputFormat.TABLE: print_table,
    OutputFormat.CSV: write_csv,
    OutputFormat.JSON: write_json,
}


def uses_demo(context: typer.Context) -> bool:
    """Return whether the command in `context` was run as `oddsky --demo`."""
    return bool(context.find_root().params.get("demo"))


def open_catalogue(
    context: typer.Context, release: str | None = None, *, demo: bool = False
) -> Catalogue[DeferredResult]:
    """Open the command's catalogue, which is closed when the command ends.

    Args:
        context: The command's context.
        release: The release to read, or None for the live catalogue.
        demo: Whether to open the demo catalogue even without `--demo`.
    """
    session = open_session(release=release, demo=demo or uses_demo(context))
    return context.with_resource(Catalogue(session, DeferredResult))


def output_result(
    result: DeferredResult, output_format: OutputFormat = OutputFormat.TABLE, output_path: Path | None = None
) -> int:
    """Fetch a result, print it or write it to a file, and return its number of rows.

    Args:
        result: What a `Catalogue` method returned.
        output_format: The format to print in.
        output_path: A file to write instead, in the format of its suffix.
    """
    if output_path:
        from oddsky.etl.writers.table_files import create_writer

        write_table = create_writer(output_path)  # rejects a bad path before the query runs
        table = result.fetch_table()
        write_table(table)
        print_message(f"Wrote {len(table):,} rows to {output_path}.")
        return len(table)
    column_names, rows, status_message = result.fetch_rows()
    if column_names is None:
        print_message(status_message or "")
    else:
        PRINT_FUNCTIONS[output_format](sys.stdout, column_names, rows)
    return len(rows)


def is_terminal_table(output_format: OutputFormat, output_path: Path | None) -> bool:
    """Return whether `output_format` and `output_path` request a table for a person to read."""
    return output_format == OutputFormat.TABLE and not output_path


def print_message(message: str) -> None:
    """Print `message` to stderr, because stdout holds only results."""
    typer.echo(message, err=True)
