"""The entry point of the `oddsky` command. Results go to stdout, and messages to stderr."""

import logging
import sys
from typing import Annotated

import typer

from oddsky.api.cli import annotate, db, detect, ingest, plot, query, release, serve
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.exceptions import OddskyError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(detect.app)
app.add_typer(query.app)
app.add_typer(plot.app)
app.add_typer(serve.app)
app.add_typer(annotate.app)
app.add_typer(ingest.top_level_app)
app.add_typer(ingest.app, name="ingest")
app.add_typer(release.app, name="release")
app.add_typer(db.app, name="db")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from oddsky.schema.version import get_version

        typer.echo(f"oddsky {get_version()}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    demo: Annotated[
        bool, typer.Option("--demo", help="Use the simulated catalogue that `oddsky demo` created.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Find the most anomalous galaxies in a survey, and store the results in PostgreSQL."""


def main() -> None:
    """Run a command. An error that the user can correct exits with status 1 and no traceback."""
    log = logging.getLogger("oddsky")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        with translate_database_errors():
            app()
    except (OddskyError, OSError) as error:
        sys.exit(str(error))
