"""Checksums of named values and of relations."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from oddsky.schema.checksums import compute_checksum
from oddsky.schema.db.arrow import Field, build_arrow_schema
from oddsky.schema.releases.checksums import compute_relation_digest

FIELDS = [Field("name", "text"), Field("mag", "real[]")]
ROWS = st.lists(
    st.tuples(
        st.none() | st.text("ab", max_size=2), st.none() | st.lists(st.sampled_from([0.0, 1.0]), max_size=2)
    ),
    min_size=1,
    max_size=4,
)


def build_table(rows):
    return pa.table(list(zip(*rows, strict=True)), schema=build_arrow_schema(FIELDS))


def test_checksum_depends_on_values_and_shape_but_not_byte_order_or_none_fields():
    values = np.arange(6, dtype="<f4")
    expected = compute_checksum([("a", values)])
    assert compute_checksum([("a", values.astype(">f4")), ("b", None)]) == expected
    assert compute_checksum([("a", values.reshape(2, 3))]) != expected
    assert compute_checksum([("a", values + 1)]) != expected


@given(ROWS, ROWS, st.integers(0, 4))
def test_relation_digest_depends_on_rows_but_not_batching(rows, other_rows, split_index):
    table, other_table = build_table(rows), build_table(other_rows)
    digest = compute_relation_digest(FIELDS, [table])
    assert compute_relation_digest(FIELDS, [table[:split_index], table[split_index:]]) == digest
    assert (compute_relation_digest(FIELDS, [other_table]) == digest) == table.equals(other_table)
