"""Relation digests: a row count and a SHA-256 of each column, independent of how rows are batched."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsky.schema.checksums import compute_checksum
from oddsky.schema.db.arrow import Field

RelationDigest = dict[str, Any]
"""A manifest's entry for a relation: `rows`, and `columns`, each with a `name`, `type` and `checksum`."""


def compute_relation_digest(fields: Sequence[Field], batches: Iterable[pa.Table]) -> RelationDigest:
    """Return the digest of a relation.

    Args:
        fields: The relation's columns.
        batches: Its rows, in the order that `read_batches` yields them.
    """
    hashers = {field.name: _ColumnHasher() for field in fields}
    row_count = 0
    for batch in batches:
        row_count += len(batch)
        for name, hasher in hashers.items():
            hasher.add_values(batch[name].combine_chunks())
    columns = [
        {"name": field.name, "type": field.type, "checksum": hasher.compute_checksum().hex()}
        for field, hasher in zip(fields, hashers.values(), strict=True)
    ]
    return {"rows": row_count, "columns": columns}


def get_digest_fields(digest: RelationDigest) -> list[Field]:
    """Return the columns that `digest` lists."""
    return [Field(column["name"], column["type"]) for column in digest["columns"]]


def describe_difference(expected: RelationDigest, actual: RelationDigest) -> str | None:
    """Return a description of the first difference of `actual` from `expected`, or None if they are equal."""
    if get_digest_fields(expected) != get_digest_fields(actual):
        return "its columns are not the manifest's" if actual["columns"] else "it is missing"
    if expected["rows"] != actual["rows"]:
        return f"it has {actual['rows']:,} rows, where the manifest has {expected['rows']:,}"
    # Rows are sorted by their columns, so one changed value can change the checksums of all later columns.
    for expected_column, actual_column in zip(expected["columns"], actual["columns"], strict=True):
        if expected_column != actual_column:
            return f"a value of {expected_column['name']} has changed"
    return None


class _ColumnHasher:
    """Hashes a column's validity mask, lengths and values separately, so batch boundaries have no effect.

    The stream names are part of the stored checksum.
    """

    def __init__(self) -> None:
        self._streams: dict[str, Any] = defaultdict(hashlib.sha256)

    def add_values(self, values: pa.Array, prefix: str = "") -> None:
        if not len(values):
            return
        self._streams[prefix + "known"].update(values.is_valid().to_numpy(zero_copy_only=False))
        values = values.drop_null()
        if not len(values):
            return
        if pa.types.is_list(values.type):
            self._streams[prefix + "lengths"].update(pc.list_value_length(values).to_numpy().astype("<i4"))
            self.add_values(values.flatten(), prefix + "element ")
        elif pa.types.is_string(values.type):
            self._streams[prefix + "lengths"].update(pc.binary_length(values).to_numpy().astype("<i4"))
            [concatenated] = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "")
            self._streams[prefix + "values"].update(concatenated.as_buffer())
        else:
            numbers = values.to_numpy(zero_copy_only=False)
            little_endian = numbers.astype(numbers.dtype.newbyteorder("<"))
            self._streams[prefix + "values"].update(little_endian.view(np.uint8))

    def compute_checksum(self) -> bytes:
        return compute_checksum(sorted((name, stream.hexdigest()) for name, stream in self._streams.items()))
