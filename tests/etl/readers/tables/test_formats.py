"""Table formats: detection of unit rows, and size limits."""

import gzip

import numpy as np
import pyarrow.parquet
import pytest
from astropy.io import fits
from astropy.table import Table

from oddsky.api import OddskyError
from oddsky.etl.readers.tables import formats


def test_data_rows_that_parse_as_units_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text("name,grade\nG1,A\nG2,B\nG3,C\n")
    assert len(formats.read_table(tmp_path / "a.csv")) == 3


def test_oversized_tables_are_rejected_before_reading(catalogue, tmp_path):
    table_header = fits.BinTableHDU(Table({"id": [1], "r": [20.0]})).header
    table_header["NAXIS2"] = 10**9
    with gzip.open(tmp_path / "large_header.fits.gz", "wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + table_header.tostring()).encode())
    (tmp_path / "long_line.csv.gz").write_bytes(gzip.compress(b"1" * 10**7))
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(9 * 2**30)
    with pytest.raises(OddskyError, match="limit of") as exception_info:
        catalogue.ingest_photometry(tmp_path, survey="test")
    assert ["limit of" in failure for failure in exception_info.value.report.failures] == [True] * 3


def test_parquet_size_limit_applies_to_decompressed_values(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_TABLE_BYTES", 10**6)
    path = tmp_path / "compressed.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"r": np.zeros(10**6)}), path)
    assert path.stat().st_size < formats.MAX_TABLE_BYTES
    with pytest.raises(ValueError, match="over a table's limit"):
        formats.read_table(path)
