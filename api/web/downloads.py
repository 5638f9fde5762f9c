"""The file formats in which query results can be downloaded."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from oddsky.etl.writers.table_files import TableStream, write_table

VOTABLE_MEDIA_TYPE = "application/x-votable+xml"
# By file suffix.
MEDIA_TYPES = {
    "vot": VOTABLE_MEDIA_TYPE,
    "csv": "text/csv",
    "fits": "application/fits",
    "parquet": "application/vnd.apache.parquet",
}


def serialize_table(table: pa.Table, arrow_schema: pa.Schema, suffix: str) -> bytes:
    """Return the content of a file that holds a table.

    Args:
        table: The rows.
        arrow_schema: Their columns, with the metadata to write.
        suffix: The file format: a key of MEDIA_TYPES.
    """
    with TemporaryDirectory() as directory:
        path = Path(directory, f"result.{suffix}")
        write_table(TableStream(arrow_schema, [table]), path)
        return path.read_bytes()
