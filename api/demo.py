"""The demo: the whole pipeline on a simulated survey, in a separate database on the local server."""

import logging
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from psycopg import sql

from oddsky.api.catalogue import connect
from oddsky.api.progress import track_progress
from oddsky.api.services.session import DEMO_DATABASE
from oddsky.etl.readers.tables.formats import read_table
from oddsky.etl.simulation.survey import Simulation
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection
from oddsky.schema.server.local_server import LocalServer

SOURCES_PER_SPECTRUM = 3  # D'Addona et al. (2020) rank 400,000 sources, and Formsma (2020) 130,000 spectra
ANOMALY_COLUMN = "oddity"
TRUTH_COLUMNS = ("survey", "name", "modality", ANOMALY_COLUMN)
TOP_WITH_TRUTH_QUERY = """
    SELECT survey, modality, rank, name, oddity AS planted, reason
    FROM outliers LEFT JOIN truth USING (survey, name, modality)
    WHERE rank <= 6 ORDER BY survey, modality, rank
"""

log = logging.getLogger(__name__)


def write_simulation(
    output_directory: Path, spectrum_count: int, source_count: int | None, seed: int
) -> Simulation:
    """Write the files of a simulated GAMA and KiDS survey, and return the simulation.

    Args:
        output_directory: A new or empty directory.
        spectrum_count: The number of GAMA spectra.
        source_count: The number of KiDS sources, or None for SOURCES_PER_SPECTRUM for each spectrum.
        seed: The random seed.
    """
    source_count = source_count or SOURCES_PER_SPECTRUM * spectrum_count
    simulation = Simulation(output_directory, spectrum_count, source_count, seed)
    simulation.write(track_progress(simulation.tile_indices, "Simulating"))
    log.info(
        f"Simulated {spectrum_count:,} GAMA spectra and {source_count:,} KiDS sources in {output_directory}."
    )
    return simulation


def build_demo(spectrum_count: int, source_count: int | None) -> None:
    """Recreate the demo database: simulate a survey, ingest it, run the detectors and create release dr1.

    Args:
        spectrum_count: The number of GAMA spectra.
        source_count: The number of KiDS sources, or None for SOURCES_PER_SPECTRUM for each spectrum.
    """
    log.info("All data in this demo is simulated. Your catalogue is not modified.")
    with TemporaryDirectory(prefix="oddsky-demo-") as temporary_directory:
        simulation = write_simulation(Path(temporary_directory), spectrum_count, source_count, seed=0)
        LocalServer.from_environment().drop_database(DEMO_DATABASE)
        with connect(demo=True) as catalogue:
            catalogue.ingest_gama(simulation.directory / "gama")
            catalogue.ingest_kids(simulation.directory / "kids")
            _store_truth_table(catalogue.connection, simulation.truth_path)
    with connect(demo=True) as catalogue:
        catalogue.detect()
        catalogue.create_release("dr1", title="A simulated survey")


def format_suggested_commands(connection: Connection) -> str:
    """Return example commands for the demo catalogue that `connection` is connected to."""
    [(name, ra, dec)] = connection.execute(
        "SELECT name, ra, dec FROM outliers WHERE rank = 1 ORDER BY survey LIMIT 1"
    )
    commands = [
        "top --survey gama --where 'snr > 10'",
        f"similar {shlex.quote(name)} --where 'z > 0.2'",
        'sql "SELECT group_name, count(*) FROM groups GROUP BY group_name"',
        f'sql "SELECT * FROM cone({ra:.4f}, {dec:.4f}, 20)"',
        'sql "SELECT oddity, avg(percentile) FROM outliers NATURAL JOIN truth GROUP BY oddity"',
        'sql "SELECT rank, name, reason FROM dr1.outliers ORDER BY rank LIMIT 6"',
        "db psql",
    ]
    command_lines = "\n".join(f"  oddsky --demo {command}" for command in commands)
    return f"\nThe simulated catalogue remains available with --demo. Try:\n\n{command_lines}"


def _store_truth_table(connection: Connection, path: Path) -> None:
    """Load the injected anomalies into `truth`, an ordinary table such as a user might create."""
    table = read_table(path)
    rows = zip(*(table.require_column(name).to_strings() for name in TRUTH_COLUMNS), strict=True)
    anomaly_index = TRUTH_COLUMNS.index(ANOMALY_COLUMN)
    connection.execute("CREATE TABLE truth (survey text, name text, modality text, oddity text)")
    copy_rows(connection, sql.Identifier("truth"), TRUTH_COLUMNS, (row for row in rows if row[anomaly_index]))
