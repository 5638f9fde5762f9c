"""The life cycle of a release's schema, whether its rows come from the live catalogue or from an export."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import psycopg
from psycopg import sql

from oddsky.schema.db.arrow import Field, fetch_fields, read_batches
from oddsky.schema.db.connection import Connection, get_major_version, set_search_path
from oddsky.schema.db.locks import Lock, acquire_transaction_lock, hold_session_lock
from oddsky.schema.exceptions import CatalogueStateError
from oddsky.schema.publish import install_comments
from oddsky.schema.records import Cutout, Spectrum, list_field_names
from oddsky.schema.releases.checksums import RelationDigest, compute_relation_digest
from oddsky.schema.releases.definitions import (
    drop_recorded_objects,
    execute_if_supported,
    fetch_object_digests,
    install_read_only_triggers,
)
from oddsky.schema.releases.indexes import create_indexes
from oddsky.schema.releases.manifest import Manifest
from oddsky.schema.releases.names import require_available_name, require_release
from oddsky.schema.roles import grant_read_access, list_reader_roles
from oddsky.schema.views import FUNCTIONS, PUBLISHED_NAMES, read_definition, read_script

ProgressTracker = Callable[[Sequence[str], str], Iterable[str]]
"""Takes names and a label, and yields the names while it displays progress."""


class BlobTable(NamedTuple):
    """A table in `store` that holds large immutable values, keyed by checksum.

    Attributes:
        name: The table's name.
        columns: The columns that the checksum covers.
    """

    name: str
    columns: tuple[str, ...]

    @property
    def identifier(self) -> sql.Identifier:
        """The table's qualified name."""
        return sql.Identifier("store", self.name)


# The relations whose blobs stay in `store`. A release holds their other columns in a table named with a
# leading underscore, whose foreign key `kept` protects the blobs from pruning. The views that join the two
# are in sql/scripts/release_*.sql.
BLOB_RELATIONS = {
    "spectra": BlobTable("spectrum", list_field_names(Spectrum)),
    "cutouts": BlobTable("cutout", list_field_names(Cutout)),
    "models": BlobTable("model", ("content",)),
}
BLOB_KEY_FIELD = Field("kept", "bytea")
REQUIRED_RELATIONS = ("surveys", "sources", "runs", "scores", "outliers", "latents", *BLOB_RELATIONS)
BYTE_ORDER_COLUMNS = ("name", "survey")


@dataclass(frozen=True)
class ReleaseSchema:
    """A release's schema.

    To create one, call `install` and then `finalize`, both inside `begin_creation`.

    Attributes:
        connection: A connection to the catalogue.
        name: The name of the release and of its schema.
    """

    connection: Connection
    name: str

    def get_table(self, relation: str) -> sql.Identifier:
        """Return the qualified name of the table that holds the rows of `relation`."""
        return sql.Identifier(self.name, _get_table_name(relation))

    def fetch_fields(self, relation: str) -> list[Field]:
        """Return the columns of the table of `relation`, except the foreign key to its blobs."""
        fields = fetch_fields(self.connection, self.name, _get_table_name(relation))
        return [field for field in fields if field.name != BLOB_KEY_FIELD.name]

    def compute_digest(self, relation: str) -> RelationDigest:
        """Return the digest of the rows of `relation`. It lists no columns if the table is missing."""
        fields = self.fetch_fields(relation)
        batches = read_batches(self.connection, self.get_table(relation), fields) if fields else ()
        return compute_relation_digest(fields, batches)

    def compute_definition_digests(self) -> dict[str, str]:
        """Return a digest of each object's definition, and the number of blobs that each table references."""
        set_search_path(self.connection, self.name)
        digests = fetch_object_digests(self.connection, self.name)
        for relation in BLOB_RELATIONS:
            if BLOB_KEY_FIELD in fetch_fields(self.connection, self.name, _get_table_name(relation)):
                query = sql.SQL("SELECT count(kept)::text FROM {}").format(self.get_table(relation))
                [(blob_count,)] = self.connection.execute(query)
                digests[f"keys of {relation}"] = blob_count
        return digests

    @contextmanager
    def begin_creation(self) -> Iterator[None]:
        """Create the schema, and run the block in one snapshot with the schema first on the search path.

        Raises:
            InvalidInputError: If the name is not a valid release name.
            CatalogueStateError: If the name is in use.
        """
        connection = self.connection
        with hold_session_lock(connection, Lock.PRUNE, shared=True), connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            require_available_name(connection, self.name)
            try:
                self._execute_sql("CREATE SCHEMA {}", sql.Identifier(self.name))
            except (psycopg.errors.UniqueViolation, psycopg.errors.DuplicateSchema) as error:
                raise CatalogueStateError(
                    f"Another client has just created a release called {self.name}. Choose another name."
                ) from error
            set_search_path(connection, self.name)
            connection.execute("SET LOCAL work_mem = '512MB'")  # entire relations are joined and sorted
            yield
        with connection.transaction():  # a reader may have been added since the snapshot
            acquire_transaction_lock(connection, Lock.PARTITIONS)
            grant_read_access(connection, self.name, list_reader_roles(connection))

    def install(
        self, relations: Sequence[str], fill_table: Callable[[str], None], track: ProgressTracker, label: str
    ) -> None:
        """Create this version's functions and the release's tables, in dependency order.

        Args:
            relations: The relations of the release, which may differ from this version's.
            fill_table: Creates and fills the table of one relation.
            track: Reports progress.
            label: The label of the progress bar.
        """
        for name in track(list(dict.fromkeys([*PUBLISHED_NAMES, *relations])), label):
            if name in FUNCTIONS:
                execute_if_supported(self.connection, read_definition(name))
            if name in relations:
                fill_table(name)
                self._finish_table(name)

    def create_table(self, relation: str, fields: Sequence[Field]) -> None:
        """Create the empty table of `relation` with `fields`, whose types must be keys of ARROW_TYPES."""
        columns = []
        for field in fields:
            template = '{} {} COLLATE "C"' if field.name in BYTE_ORDER_COLUMNS else "{} {}"
            columns.append(sql.SQL(template).format(sql.Identifier(field.name), sql.SQL(field.type)))
        self._execute_sql("CREATE TABLE {} ({})", self.get_table(relation), sql.SQL(", ").join(columns))

    def finalize(self, manifest: Manifest) -> None:
        """Register the release with its `manifest`, make it read-only, and add comments and grants."""
        connection = self.connection
        # Adding a foreign key waits for writers to `store`, and could deadlock with one that is in progress.
        acquire_transaction_lock(connection, Lock.INGEST)
        acquire_transaction_lock(connection, Lock.FINISH_RUN)
        for relation, blob_table in BLOB_RELATIONS.items():
            statement = "ALTER TABLE {} ADD FOREIGN KEY (kept) REFERENCES {}"
            self._execute_sql(statement, self.get_table(relation), blob_table.identifier)
        connection.execute("INSERT INTO store.release VALUES (%s, %s, 0, '{}')", [self.name, manifest.text])
        statement = "CREATE TABLE {} AS SELECT * FROM public.releases WHERE release = {}"
        self._execute_sql(statement, self.get_table("releases"), self.name)
        install_read_only_triggers(connection, self._list_tables(manifest))
        install_comments(connection, self.name)
        self._execute_sql("COMMENT ON SCHEMA {} IS {}", sql.Identifier(self.name), manifest.title)
        grant_read_access(connection, self.name, list_reader_roles(connection))
        self._record_definition_digests()

    def reinstall_definitions(self, manifest: Manifest) -> None:
        """Replace the functions, views and triggers as an import would, and record their digests again.

        The digests are of text that depends on PostgreSQL's major version and on pgvector's schema, so a
        release that has moved to another server needs this before it can be verified.

        Args:
            manifest: The release's manifest.
        """
        set_search_path(self.connection, self.name)
        for name in FUNCTIONS:
            execute_if_supported(self.connection, read_definition(name))
        for relation in BLOB_RELATIONS:
            self._create_blob_view(relation)
        install_read_only_triggers(self.connection, self._list_tables(manifest))
        self._record_definition_digests()

    def drop(self) -> None:
        """Drop the release. If a user's view or table depends on it, this fails and drops nothing.

        Raises:
            NotFoundError: If there is no such release.
        """
        connection = self.connection
        with hold_session_lock(connection, Lock.PRUNE, shared=False), connection.transaction():
            require_release(connection, self.name)
            acquire_transaction_lock(connection, Lock.INGEST)
            set_search_path(connection, self.name)
            # Dropping the foreign keys locks the blob tables, and new readers would queue behind that wait.
            connection.execute("SET LOCAL lock_timeout = '2s'")
            drop_recorded_objects(connection, self.name)
            self._execute_sql("DROP SCHEMA {}", sql.Identifier(self.name))
            connection.execute("DELETE FROM store.release WHERE name = %s", [self.name])

    def _finish_table(self, relation: str) -> None:
        """Link a filled table to its blobs, if it has any, then index and analyze it."""
        table = self.get_table(relation)
        if relation in BLOB_RELATIONS:
            self._add_blob_key(relation)
            self._create_blob_view(relation)
        column_names = [field.name for field in self.fetch_fields(relation)]
        create_indexes(self.connection, relation, table, column_names)
        self._execute_sql("ANALYZE {}", table)

    def _add_blob_key(self, relation: str) -> None:
        """Rewrite a table with the column `kept`, which is NULL where a blob was not imported."""
        self._execute_sql(
            """CREATE TABLE joined AS SELECT frozen.*, blob.checksum AS kept
               FROM {0} AS frozen LEFT JOIN {1} AS blob ON blob.checksum = decode(frozen.checksum, 'hex');
               DROP TABLE {0}; ALTER TABLE joined RENAME TO {2}; CREATE INDEX ON {0} (kept)""",
            self.get_table(relation),
            BLOB_RELATIONS[relation].identifier,
            sql.Identifier(_get_table_name(relation)),
        )

    def _create_blob_view(self, relation: str) -> None:
        self.connection.execute(read_script(f"release_{relation}").encode())

    def _list_tables(self, manifest: Manifest) -> list[sql.Identifier]:
        return [self.get_table(relation) for relation in (*manifest.relations, "releases")]

    def _record_definition_digests(self) -> None:
        self.connection.execute(
            "UPDATE store.release SET (definitions, server_version) = (%s, %s) WHERE name = %s",
            [json.dumps(self.compute_definition_digests()), get_major_version(self.connection), self.name],
        )

    def _execute_sql(self, template: str, *arguments: object) -> None:
        self.connection.execute(sql.SQL(template).format(*arguments))


def _get_table_name(relation: str) -> str:
    return f"_{relation}" if relation in BLOB_RELATIONS else relation
