"""The `oddsky db` commands, which administer the server and the database."""

import os
from pathlib import Path
from typing import Annotated

import typer

from oddsky.api.cli.context import open_catalogue, print_message, uses_demo
from oddsky.api.services.session import resolve_database_url
from oddsky.schema.db.client_programs import ClientPrograms
from oddsky.schema.db.connection import URL_VARIABLE, get_configured_url
from oddsky.schema.roles import add_reader
from oddsky.schema.server.local_server import LocalServer

BYTES_PER_MEGABYTE = 1e6

app = typer.Typer(help="Administer the database and the local server.", no_args_is_help=True)


@app.command("start")
def start_server(context: typer.Context) -> None:
    """Start the local server. Other commands start it automatically."""
    open_catalogue(context)
    if uses_demo(context) or get_configured_url() is None:
        print_message(
            f"The local server is running, with its data in {LocalServer.from_environment().data_directory}."
        )
    else:
        print_message(f"The server in {URL_VARIABLE} is reachable, so the local server was not started.")


@app.command("stop")
def stop_server() -> None:
    """Stop the local server."""
    was_running = LocalServer.from_environment().stop()
    print_message("The local server has stopped." if was_running else "The local server was not running.")


@app.command("url")
def print_url(context: typer.Context) -> None:
    """Print the database URL, for psql, SQLAlchemy or any other client."""
    typer.echo(open_catalogue(context).url)


@app.command("psql", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run_psql(context: typer.Context) -> None:
    """Run psql on the catalogue. Any further arguments are passed to psql."""
    catalogue = open_catalogue(context)
    programs = ClientPrograms.from_connection(catalogue.connection, catalogue.url)
    command = programs.build_command("psql", *context.args)
    os.execve(command[0], command, programs.environment)


@app.command("upgrade")
def upgrade_schema(context: typer.Context) -> None:
    """Migrate the catalogue's tables and views to this version of oddsky."""
    from oddsky.schema.migrate import upgrade_database

    upgrade_database(resolve_database_url(demo=uses_demo(context)))
    print_message("The catalogue is up to date.")


@app.command("backup")
def back_up_database(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="FILE", help="File to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the whole database to one file: the catalogue, its releases, and your own tables."""
    from oddsky.schema.backup.dump import create_backup

    create_backup(resolve_database_url(demo=uses_demo(context)), path, overwrite=overwrite)
    print_message(f"Wrote {path.stat().st_size / BYTES_PER_MEGABYTE:,.1f} MB to {path}.")


@app.command("restore")
def restore_database(
    context: typer.Context,
    path: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Backup to restore. It is run as SQL, so use only your own."),
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace everything that the database contains.")
    ] = False,
) -> None:
    """Restore the database from a backup."""
    from oddsky.schema.backup.dump import restore_backup

    restore_backup(resolve_database_url(demo=uses_demo(context)), path, overwrite=overwrite)
    print_message(f"Restored {path}.")


@app.command("prune")
def prune_catalogue(context: typer.Context) -> None:
    """Delete superseded runs, and the models and pixels that no source, run or release refers to."""
    deleted = open_catalogue(context).prune()
    print_message(
        f"Deleted {deleted.runs:,} runs, {deleted.models:,} models, "
        f"and {deleted.data:,} spectra, cutouts and sets of magnitudes."
    )


@app.command("reader")
def grant_read_access(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="PostgreSQL role. It is created if it does not exist.")],
) -> None:
    """Grant a role read access to the catalogue and every release. Print the password of a new role."""
    password = add_reader(open_catalogue(context).connection, name)
    message = f"{name} can read the catalogue and its releases."
    if password:
        print_message(f"{message} Its password is:")
        typer.echo(password)
    else:
        print_message(message)
