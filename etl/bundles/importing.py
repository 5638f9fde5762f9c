"""Creates a release from a verified bundle. No SQL is read from the bundle."""

from psycopg import sql

from oddsky.etl.bundles.bundle import ReleaseBundle
from oddsky.etl.loading.source_writer import RELEASE_ORIGIN_PREFIX
from oddsky.schema.db.arrow import write_batch
from oddsky.schema.db.binary_copy import copy_rows, register_numpy_adapters
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, hold_session_lock
from oddsky.schema.exceptions import VerificationError
from oddsky.schema.releases.blobs import is_blob_intact
from oddsky.schema.releases.checksums import describe_difference, get_digest_fields
from oddsky.schema.releases.release_schema import (
    BLOB_RELATIONS,
    REQUIRED_RELATIONS,
    ProgressTracker,
    ReleaseSchema,
)


def import_bundle(release: ReleaseSchema, bundle: ReleaseBundle, track: ProgressTracker) -> None:
    """Create a release from a bundle, in one transaction.

    Args:
        release: The release to create.
        bundle: A release directory that has been verified.
        track: Reports progress.

    Raises:
        VerificationError: If a required relation is missing, or the stored data differs from the manifest.
    """
    connection, digests = release.connection, bundle.manifest.relations
    for relation in REQUIRED_RELATIONS:
        if relation not in digests:
            raise VerificationError(f"{bundle.path}: its manifest has no {relation}.")

    def load_relation(relation: str) -> None:
        fields = get_digest_fields(digests[relation])
        release.create_table(relation, fields)
        for batch in bundle.read_batches(relation):
            write_batch(connection, release.get_table(relation), fields, batch)
        if relation in BLOB_RELATIONS:
            _store_blobs(connection, bundle, relation)

    # Ingests and runs write to the same tables of pixels and models, so they must wait.
    with (
        hold_session_lock(connection, Lock.PRUNE, shared=True),
        hold_session_lock(connection, Lock.INGEST, shared=False),
        hold_session_lock(connection, Lock.FINISH_RUN, shared=False),
        release.begin_creation(),
    ):
        release.install(list(digests), load_relation, track, "Importing")
        for relation in track(list(digests), "Verifying"):
            if difference := describe_difference(digests[relation], release.compute_digest(relation)):
                raise VerificationError(f"{bundle.get_table_path(relation)}: once stored, {difference}.")
        release.finalize(bundle.manifest)


def _store_blobs(connection: Connection, bundle: ReleaseBundle, relation: str) -> None:
    table_name, _ = BLOB_RELATIONS[relation]
    table = sql.Identifier("store", table_name)
    origin = RELEASE_ORIGIN_PREFIX + bundle.manifest.entries["name"]
    extra_columns = {} if relation == "models" else {"origin": origin}
    query = sql.SQL("SELECT checksum FROM {} WHERE checksum = ANY (%b)").format(table)
    register_numpy_adapters(connection)
    for rows in bundle.read_blob_batches(relation):
        cursor = connection.execute(query, [[row["checksum"] for row in rows]])
        stored_checksums = {checksum for (checksum,) in cursor}
        new_rows = [row | extra_columns for row in rows if row["checksum"] not in stored_checksums]
        # Later ingests trust a stored checksum, so the file must not have changed since it was verified.
        if not all(is_blob_intact(relation, row) for row in new_rows):
            raise VerificationError(f"{bundle.get_blob_path(relation)}: it has changed during the import.")
        if new_rows:
            copy_rows(connection, table, list(new_rows[0]), (list(row.values()) for row in new_rows))
