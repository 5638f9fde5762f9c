"""Blobs: the spectra, cutouts and models in `store` that a release references by checksum."""

from collections.abc import Iterator, Mapping
from typing import Any

from psycopg import sql

from oddsky.schema.checksums import compute_data_checksum, compute_model_checksum
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import join_identifiers
from oddsky.schema.records import Cutout, Spectrum
from oddsky.schema.releases.release_schema import BLOB_RELATIONS, ReleaseSchema

ROWS_PER_FETCH = {"spectra": 200, "cutouts": 200, "models": 1}


def iter_blob_rows(release: ReleaseSchema, relation: str) -> Iterator[dict[str, Any]]:
    """Yield each blob that a relation references, once, in checksum order. Call it inside a transaction.

    Args:
        release: The release.
        relation: A key of BLOB_RELATIONS.
    """
    blob_table = BLOB_RELATIONS[relation]
    query = sql.SQL(
        """SELECT checksum, {} FROM {}
           WHERE checksum IN (SELECT decode(checksum, 'hex') FROM {} WHERE kept IS NOT NULL)
           ORDER BY checksum"""
    ).format(join_identifiers(blob_table.columns), blob_table.identifier, release.get_table(relation))
    register_numpy_adapters(release.connection)
    with release.connection.cursor("blobs", binary=True) as cursor:
        cursor.itersize = ROWS_PER_FETCH[relation]
        for row in cursor.execute(query):
            yield dict(zip(("checksum", *blob_table.columns), row, strict=True))


def is_blob_intact(relation: str, row: Mapping[str, Any]) -> bool:
    """Return whether a blob is a valid record that matches its checksum.

    Args:
        relation: A key of BLOB_RELATIONS.
        row: The blob's columns and `checksum`. An older export may lack the optional columns.
    """
    values: list[Any] = [row.get(column) for column in BLOB_RELATIONS[relation].columns]
    try:
        if relation == "models":
            checksum = compute_model_checksum(*values)
        else:
            record_type = Spectrum if relation == "spectra" else Cutout
            checksum = compute_data_checksum(record_type(*values))
    except (ValueError, TypeError, AttributeError):
        return False
    return bool(checksum == row["checksum"])
