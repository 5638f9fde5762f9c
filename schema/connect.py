"""Connections to a database that holds this version's catalogue."""

from oddsky.schema.db.connection import Connection, open_connection
from oddsky.schema.db.revisions import LATEST_REVISION, get_installed_revision
from oddsky.schema.exceptions import CatalogueStateError
from oddsky.schema.publish import has_current_views
from oddsky.schema.releases.names import open_release


def connect(url: str, release: str | None = None) -> Connection:
    """Connect to the catalogue, and create it first if the database has none.

    Args:
        url: The database URL.
        release: The release to open read-only, or None for the live catalogue.

    Raises:
        CatalogueStateError: If another version of oddsky created the catalogue.
        NotFoundError: If `release` does not exist.
    """
    connection = open_connection(url)
    try:
        revision = get_installed_revision(connection)
        if revision is None:
            from oddsky.schema.migrate import upgrade_database  # Alembic is slow to import

            upgrade_database(url)
        elif revision != LATEST_REVISION or not has_current_views(connection):
            raise CatalogueStateError(
                "This catalogue was made by another version of oddsky. Run `oddsky db upgrade`."
            )
        if release is not None:
            open_release(connection, release)
    except BaseException:
        connection.close()
        raise
    return connection
