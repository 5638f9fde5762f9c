"""Revision numbers: the catalogue's migration revision, and each survey's change counter."""

from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import CatalogueStateError

LATEST_REVISION = "0002"
"""The latest migration. It is declared here so that connecting does not import Alembic."""


def get_installed_revision(connection: Connection) -> str | None:
    """Return the last migration applied to the database, or None if it has no catalogue.

    Raises:
        CatalogueStateError: If that migration is later than LATEST_REVISION.
    """
    if connection.execute("SELECT to_regclass('store.alembic_version')").fetchone() == (None,):
        return None
    row = connection.execute("SELECT version_num FROM store.alembic_version").fetchone()
    if row is None:
        return None
    revision: str = row[0]
    if revision > LATEST_REVISION:
        raise CatalogueStateError(
            f"This catalogue was made by a newer oddsky: it has revision {revision}, and this version "
            f"supports up to {LATEST_REVISION}. Upgrade oddsky to open it."
        )
    return revision


def increment_survey_revision(connection: Connection, survey: str) -> None:
    """Mark the runs of `survey` as stale, creating the survey if necessary. The caller holds Lock.INGEST."""
    connection.execute(
        """INSERT INTO store.survey (name) VALUES (%s)
           ON CONFLICT (name) DO UPDATE SET revision = survey.revision + 1""",
        [survey],
    )
