"""Binary transfer of NumPy arrays."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from psycopg import sql

from oddsky.schema.db.binary_copy import copy_rows, register_numpy_adapters

SHAPES = array_shapes(max_dims=2, max_side=9)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(float32_array=arrays(np.float32, SHAPES), float64_array=arrays(np.float64, SHAPES))
def test_arrays_round_trip_exactly_and_match_text_format(catalogue, float32_array, float64_array):
    connection = catalogue.connection
    register_numpy_adapters(connection)
    with connection.transaction(force_rollback=True):
        connection.execute("CREATE TABLE t (a real[], b float8[])")
        copy_rows(connection, sql.Identifier("t"), ("a", "b"), [(float32_array, float64_array)])
        binary_row = connection.execute("TABLE t", binary=True).fetchone()
        text_row = connection.execute("TABLE t").fetchone()
    for expected, binary_value, text_value in zip(
        (float32_array, float64_array), binary_row, text_row, strict=True
    ):
        assert (binary_value.shape, binary_value.tobytes()) == (expected.shape, expected.tobytes())
        np.testing.assert_array_equal(np.array(text_value, expected.dtype), expected)


def test_arrays_with_nulls_or_no_elements_load(catalogue):
    table = catalogue.sql("SELECT ARRAY[1, NULL]::real[] AS a, '{}'::float8[] AS b")
    np.testing.assert_array_equal(table["a"][0], [1, np.nan])
    assert table["b"][0].size == 0
