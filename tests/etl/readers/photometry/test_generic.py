"""Photometric tables: text dialects, binary formats, units, bands and real catalogues."""

import csv
import io
from typing import NamedTuple

import numpy as np
import pyarrow.parquet
import pytest
from astropy import units
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.photometry.generic import read_photometry
from oddsky.etl.readers.photometry.kids import read_kids


class SourceSummary(NamedTuple):
    """A source's values. Arrays are formatted as strings, so that NaN compares equal."""

    name: str
    ra: float | None
    dec: float | None
    z: float | None
    bands: tuple[str, ...]
    magnitudes: str
    errors: str | None


CSV_HEADER = "id,ra,dec,g,r,z,err_r,redshift"
CSV_TEXT = f"""{CSV_HEADER}
1237648704577142822,10.5,-1.25,19.5,18.75,18.25,0.125,0.25
007,11.5,2.5,99,20.5,19.5,,-9.99
"""
EXPECTED_SUMMARIES = [
    ("1237648704577142822", 10.5, -1.25, 0.25, ("g", "r", "z"), "[19.5, 18.75, 18.25]", "[nan, 0.125, nan]"),
    ("007", 11.5, 2.5, None, ("g", "r", "z"), "[nan, 20.5, 19.5]", "[nan, nan, nan]"),
]


def write_csv(directory, text):
    path = directory / "table.csv"
    path.write_bytes(text.encode())
    return path


def read_csv_sources(directory, text, **options):
    return list(read_photometry(write_csv(directory, text), ReadOptions(**options)))


def read_summaries(path, **options):
    summaries = []
    for source in read_photometry(path, ReadOptions(**options)):
        photometry = source.photometry
        magnitudes = str(photometry.mag.tolist())
        errors = None if photometry.mag_error is None else str(photometry.mag_error.tolist())
        summaries.append(
            SourceSummary(source.name, source.ra, source.dec, source.z, photometry.bands, magnitudes, errors)
        )
    return summaries


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        CSV_TEXT.upper(),
        f"```csv\n{CSV_TEXT}```\n",
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", " | "),
        CSV_TEXT.replace(",", ";").replace(".", ","),
        "# " + CSV_TEXT.replace(",,", ",nan,").replace(",", "   "),
        "My galaxies, 2nd try\n\n" + CSV_TEXT,
        "My galaxies,,,,,,,\n,,,,,,,\n" + CSV_TEXT + ",,,,,,,\n\n",
        "#Table1\n" + CSV_TEXT.replace("\n007", "\n\n# a remark\n007"),
        CSV_TEXT.replace("\n", ",\n"),
        CSV_TEXT.replace("\n007", f"\n{CSV_HEADER}\n007"),
        CSV_TEXT.replace(",,", ",NULL,"),
        CSV_TEXT.replace("err_r", "Err r"),
    ],
)
def test_text_dialects_give_same_sources(tmp_path, text):
    assert read_summaries(write_csv(tmp_path, text)) == EXPECTED_SUMMARIES


@pytest.mark.parametrize("suffix", [".fits", ".ecsv", ".vot", ".parquet"])
def test_table_formats_give_same_sources(tmp_path, suffix):
    table = Table.read(CSV_TEXT, format="ascii.csv", converters={"id": str})
    path = tmp_path / f"table{suffix}"
    if suffix == ".parquet":
        arrow_table = pyarrow.table({name: table[name].tolist() for name in table.colnames})
        pyarrow.parquet.write_table(arrow_table, path)
    else:
        table.write(path, format="votable" if suffix == ".vot" else None)
    assert read_summaries(path) == EXPECTED_SUMMARIES


@given(
    names=st.lists(
        st.from_regex(r"[A-Za-z][ -~]{0,12}[a-z]", fullmatch=True), min_size=1, max_size=6, unique=True
    ),
    magnitude=st.floats(10, 30, width=32),
    separator=st.sampled_from(",;\t|"),
)
def test_names_round_trip_through_csv_writer(tmp_path_factory, names, magnitude, separator):
    buffer = io.StringIO()
    rows = [("name", "g", "r"), *((name, magnitude, 20) for name in names)]
    csv.writer(buffer, delimiter=separator).writerows(rows)
    sources = read_csv_sources(tmp_path_factory.mktemp("csv"), buffer.getvalue())
    assert [source.name for source in sources] == names
    assert [source.photometry.mag[0] for source in sources] == [magnitude] * len(names)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no row of column names"),
        ("id,g,r\n", "no rows"),
        (CSV_TEXT.replace("20.5", "faint"), "line 3 has 'faint' in column r"),
        (CSV_TEXT.replace(",-9.99", ""), "line 3 has 7 values, but line 1 names 8"),
        (CSV_TEXT.replace("007", "1237648704577142822"), "line 2 and line 3 have the duplicate name"),
        (CSV_TEXT.replace("007", "1.2376E+18"), "spreadsheet has rounded"),
        (CSV_TEXT.replace("007", ""), "line 3 has no id"),
        (
            CSV_TEXT.replace("err_r", "zwarning"),
            "line 2 has 0.125 in column zwarning, which is not an integer",
        ),
        (CSV_TEXT.replace("2.5,99", "92.5,99"), "line 3: RA 11.5, Dec 92.5 is not a position"),
        (CSV_TEXT.replace("dec", "other"), "--column dec=NAME"),
        (CSV_TEXT.replace("redshift", "RA"), "ra and RA could each be ra"),
        ("id,flux\na,1\n", "no column is named like a magnitude"),
    ],
)
def test_invalid_table_is_rejected_with_cause(tmp_path, text, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_csv_sources(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "id,RA (J2000),Dec (J2000),g (mag),r (mag)\na,01:00:00,-00:30:00,20,19\n",
        "id,ra,dec,g,r\n,deg,deg,mag,mag\na,15,-0.5,20,19\n",
        'ID|RAJ2000|DEJ2000|gmag|rmag\n |"h:m:s"|"d:m:s"|mag|mag\n'
        "--|---|---|---|---\na|01 00 00|-00 30 00|20|19\n",
        f"id,ra [rad],dec [rad],g,r\na,{np.radians(15)},{np.radians(-0.5)},20,19\n",
        "id,ra_hours,dec_deg,flux_g (uJy),flux_r_mJy\na,1,-0.5,36.307805,0.091201084\n",
    ],
)
def test_units_are_read_from_column_names_and_unit_rows(tmp_path, text):
    [source] = read_csv_sources(tmp_path, text)
    assert (source.name, source.photometry.bands) == ("a", ("g", "r"))
    np.testing.assert_allclose([source.ra, source.dec, *source.photometry.mag], [15, -0.5, 20, 19], rtol=1e-7)


@pytest.mark.parametrize(
    "formatted_id", ["1237654321098765430.0", '"1,237,654,321,098,765,430"', "1 237 654 321 098 765 430"]
)
def test_formatted_id_stays_exact_and_total_row_is_skipped(tmp_path, formatted_id):
    [source] = read_csv_sources(tmp_path, f"id,g,r\n{formatted_id},20,19\nTotal,20,19\n")
    assert source.name == "1237654321098765430"


def test_columns_that_resemble_bands_or_redshifts_are_ignored(tmp_path):
    text = "id,a,b,v (km/s),z,dered_z,redshift,e_z,e_zmag\nx,3,2,45,17.5,17.4,0.08,1e-4,0.05\n"
    [source] = read_csv_sources(tmp_path, text)
    assert (source.z, source.photometry.bands) == (0.08, ("z",))
    assert source.photometry.mag_error[0] == np.float32(0.05)


def test_z_column_with_small_values_is_redshift(tmp_path):
    [source] = read_csv_sources(tmp_path, "id,g,r,z\na,20,19,0.5\n")
    assert (source.z, source.photometry.bands) == (0.5, ("g", "r"))


def test_fluxes_are_converted_to_ab_magnitudes(tmp_path):
    text = "id,F150W_FLUX,FLUX_IVAR_F150W,flux_custom,mag_f200w\na,100,4,-1,21\n"
    with pytest.raises(ValueError, match="--unit flux=uJy"):
        read_csv_sources(tmp_path, text)
    [source] = read_csv_sources(tmp_path, text, units={"flux": "nJy"}, columns={"flux_custom": "flux_custom"})
    assert source.photometry.bands == ("f150w", "f200w", "custom")
    expected_magnitudes = [(100 * units.nJy).to_value(units.ABmag), 21, np.nan]
    np.testing.assert_allclose(source.photometry.mag, expected_magnitudes, rtol=1e-6)
    assert source.photometry.mag_error[0] == pytest.approx(1.0857 * 0.5 / 100, rel=1e-4)


def test_columns_option_assigns_roles(tmp_path):
    path = write_csv(tmp_path, "id,tag,r,F150,zhelio,z\n1,a,20,19,0.5,0.7\n")
    summaries = read_summaries(path, columns={"name": "TAG", "z": "zhelio", "mag_f150w": "F150"})
    assert summaries == [("a", None, None, 0.5, ("r", "f150w"), "[20.0, 19.0]", None)]


def test_position_units_are_converted_to_degrees(tmp_path):
    table = Table({"id": [1.0], "ra": [np.pi] * units.rad, "dec": [30] * units.arcmin, "r": [20]})
    table.write(tmp_path / "a.fits")
    [summary] = read_summaries(tmp_path / "a.fits")
    assert (summary.name, summary.ra, summary.dec) == ("1", pytest.approx(180), pytest.approx(0.5))


def test_ids_rounded_by_float_column_are_rejected(tmp_path):
    Table({"id": [1.2e18], "r": [20]}).write(tmp_path / "a.fits")
    with pytest.raises(ValueError, match="ids as floats"):
        read_summaries(tmp_path / "a.fits")


def test_real_kids_dr4_rows_keep_values(shared_data):
    path = shared_data / "kids" / "archive" / "kids_dr4_sample.csv"
    expected_table = Table.read(path)
    assert len(expected_table) > 0
    for source, row in zip(read_kids(path, ReadOptions()), expected_table, strict=True):
        assert (source.name, source.ra, source.z, source.mask_bits) == tuple(
            row["ID", "RAJ2000", "Z_B", "MASK"]
        )
        assert source.z_is_photometric
        bands = source.photometry.bands
        assert bands == ("u", "g", "r", "i", "z", "y", "j", "h", "ks")
        assert source.photometry.mag[bands.index("r")] == np.float32(row["MAG_GAAP_r"])
        assert source.photometry.extinction[bands.index("ks")] == np.float32(row["EXTINCTION_Ks"])


def test_real_csv_with_rounded_ids_requires_names_from_positions(shared_data):
    path = shared_data / "sdss" / "skyserver_dr14_10k.csv"
    with pytest.raises(ValueError, match=r"duplicate name.*--names-from-positions"):
        read_summaries(path)
    summaries = read_summaries(path, names_from_positions=True)
    assert (len(summaries), summaries[0].bands) == (10_000, ("u", "g", "r", "i", "z"))
