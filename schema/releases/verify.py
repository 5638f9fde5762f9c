"""Verification of a release's schema against its manifest."""

from collections.abc import Iterator

from psycopg import sql

from oddsky.schema.db.arrow import ARROW_TYPES
from oddsky.schema.db.connection import get_major_version, join_identifiers
from oddsky.schema.releases.blobs import is_blob_intact, iter_blob_rows
from oddsky.schema.releases.checksums import describe_difference
from oddsky.schema.releases.manifest import Manifest
from oddsky.schema.releases.release_schema import BLOB_RELATIONS, ProgressTracker, ReleaseSchema


def find_release_faults(release: ReleaseSchema, manifest: Manifest, track: ProgressTracker) -> Iterator[str]:
    """Yield a message for each object that has changed since the release was created.

    Args:
        release: The release, whose connection is inside a transaction.
        manifest: Its manifest.
        track: Reports progress.
    """
    try:
        expected_digests = manifest.relations
    except ValueError as error:
        yield f"The manifest of {release.name}: {error}"
        return
    if release.connection.execute("SELECT to_regnamespace(%s)", [release.name]).fetchone() == (None,):
        yield f"{release.name}: its schema is missing"
        return
    definition_faults = list(_find_definition_faults(release))
    yield from definition_faults
    for relation in track(list(expected_digests), "Verifying"):
        if any(field.type not in ARROW_TYPES for field in release.fetch_fields(relation)):
            yield f"{release.name}.{relation}: its columns are not the manifest's"
        elif difference := describe_difference(expected_digests[relation], release.compute_digest(relation)):
            yield f"{release.name}.{relation}: {difference}"
        elif relation in BLOB_RELATIONS:
            yield from _find_blob_faults(release, relation)
    if not definition_faults and not _is_release_row_unchanged(release):
        yield f"{release.name}.releases: it has changed"


def _is_release_row_unchanged(release: ReleaseSchema) -> bool:
    """Compare the release's copy of its row in `releases` with the live view, which may have more columns."""
    query = sql.SQL("SELECT row({})::text FROM {} WHERE release = {}")
    columns = join_identifiers(field.name for field in release.fetch_fields("releases"))
    frozen_rows, live_rows = (
        release.connection.execute(query.format(columns, table, release.name)).fetchall()
        for table in (release.get_table("releases"), sql.Identifier("public", "releases"))
    )
    return frozen_rows == live_rows


def _find_definition_faults(release: ReleaseSchema) -> Iterator[str]:
    query = "SELECT server_version, definitions FROM store.release WHERE name = %s"
    [(recorded_version, recorded_digests)] = release.connection.execute(query, [release.name])
    actual_digests = release.compute_definition_digests()
    if recorded_version != get_major_version(release.connection):
        yield f"{release.name} has moved to another server. Run `oddsky db upgrade`, then verify it"
        return
    for object_name in sorted(recorded_digests.keys() | actual_digests.keys()):
        if object_name not in actual_digests:
            yield f"{release.name}, {object_name}: it is missing"
        elif object_name not in recorded_digests:
            yield f"{release.name}, {object_name}: it has been added"
        elif recorded_digests[object_name] != actual_digests[object_name]:
            yield f"{release.name}, {object_name}: its definition, trigger or foreign keys have changed"


def _find_blob_faults(release: ReleaseSchema, relation: str) -> Iterator[str]:
    """Report each row whose blob is corrupt, or whose foreign key references a different blob."""
    corrupt_checksums = [
        row["checksum"].hex()
        for row in iter_blob_rows(release, relation)
        if not is_blob_intact(relation, row)
    ]
    query = sql.SQL(
        """SELECT {label} FROM {table} AS frozen
           LEFT JOIN {blob_table} AS blob ON blob.checksum = decode(frozen.checksum, 'hex')
           WHERE kept IS NOT NULL AND kept IS DISTINCT FROM blob.checksum OR frozen.checksum = ANY (%s)"""
    ).format(
        label=sql.Identifier("frozen", "checksum" if relation == "models" else "name"),
        table=release.get_table(relation),
        blob_table=BLOB_RELATIONS[relation].identifier,
    )
    for (label,) in release.connection.execute(query, [corrupt_checksums]).fetchall():
        yield f"{release.name}.{relation}: the stored data of {label} has changed"
