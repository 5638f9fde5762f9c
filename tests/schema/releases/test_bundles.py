"""Export, verification and import of release bundles."""

import csv
import itertools
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
from astropy.io import fits
from astropy.table import Table

from oddsky.api import OddskyError, connect
from oddsky.detectors.repository.runs import fetch_current_runs
from oddsky.etl.bundles.bundle import ReleaseBundle, compute_file_checksum
from oddsky.schema.releases.manifest import Manifest
from tests.helpers import digest_views, fetch_rows, fetch_value, invoke_cli, list_gama_files, run_oddsky
from tests.schema.releases.conftest import SPECIAL_NAMES, SPECIAL_SURVEY, compute_result_digests


@pytest.fixture
def export_copy(export_directory, tmp_path):
    return shutil.copytree(export_directory, tmp_path / "copy")


def update_file_checksums(directory):
    lines = (
        f"{compute_file_checksum(path)}  {name}\n"
        for name, path in ReleaseBundle(directory).list_files().items()
    )
    (directory / "SHA256SUMS").write_text("".join(lines))


def test_round_trip_preserves_bytes_and_query_results(
    released_catalogue, catalogue, export_directory, tmp_path
):
    checksum = invoke_cli(catalogue, "release", "import", export_directory)
    assert (
        checksum
        == run_oddsky("release", "verify", export_directory).stdout
        == invoke_cli(catalogue, "release", "verify", "dr1")
    )
    assert compute_result_digests(catalogue, "dr1") == compute_result_digests(released_catalogue, "dr1")
    second_export = catalogue.export_release(
        "dr1", tmp_path / "second_export", formats=["csv", "fits", "votable"], pixels=True
    )
    assert (second_export / "SHA256SUMS").read_text() == (export_directory / "SHA256SUMS").read_text()
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=second_export, check=True)


def test_import_leaves_live_catalogue_unchanged(released_catalogue, export_directory):
    initial_digests = digest_views(released_catalogue)
    released_catalogue.import_release(export_directory, name="imported")
    assert compute_result_digests(released_catalogue, "imported") == compute_result_digests(
        released_catalogue, "dr1"
    )
    assert digest_views(released_catalogue) == initial_digests


def test_pixel_data_is_exported_only_on_request(released_catalogue, catalogue, tmp_path):
    catalogue.import_release(
        released_catalogue.export_release("dr1", tmp_path / "without_pixels", formats=[])
    )
    assert fetch_rows(catalogue, "SELECT count(checksum), count(flux) FROM dr1.spectra") == [(400, 0)]
    catalogue.verify_release("dr1")
    with pytest.raises(OddskyError, match="imported without its pixels"):
        catalogue.export_release("dr1", tmp_path / "with_pixels", pixels=True)
    assert [path.name for path in tmp_path.iterdir()] == ["without_pixels"]


def convert_to_lists(table):
    return {name: table[name].tolist() for name in table.colnames}


def assert_same_value(expected, actual):
    if isinstance(expected, list | np.ndarray):
        np.testing.assert_array_equal(np.ma.filled(np.ma.array(actual, "f4"), np.nan), np.float32(expected))
    elif expected is None:
        assert not actual  # astropy reads a null string as empty, and a null FITS boolean as false
    else:
        assert actual == expected


@pytest.mark.parametrize("relation", ["sources", "outliers", "latents", "photometry", "lines"])
def test_exported_values_match_database(released_catalogue, export_directory, relation):
    expected = released_catalogue.sql(
        f"SELECT * FROM dr1.{relation} WHERE survey <> %s ORDER BY survey, name", [SPECIAL_SURVEY]
    )
    assert len(expected) > 0
    parquet = pyarrow.parquet.read_table(export_directory / "parquet" / f"{relation}.parquet")
    tables = [
        Table.read(export_directory / "fits" / f"{relation}.fits"),
        Table.read(export_directory / "votable" / f"{relation}.vot"),
    ]
    for columns in (parquet.to_pydict(), *(convert_to_lists(table) for table in tables)):
        assert list(columns) == expected.colnames
        is_compared = [survey != SPECIAL_SURVEY for survey in columns["survey"]]
        for name in set(expected.colnames) - {"bands", "ingested_at"}:
            actual_values = itertools.compress(columns[name], is_compared)
            for expected_value, actual_value in zip(expected[name].tolist(), actual_values, strict=True):
                assert_same_value(expected_value, actual_value)
    if relation == "outliers":
        header = fits.getheader(export_directory / "fits" / "outliers.fits", 1)
        assert (header["TTYPE8"], header["TUNIT8"], header["TUCD8"]) == ("ra", "deg", "pos.eq.ra;meta.main")
        for column in (table["ra"] for table in tables):
            assert (column.unit, column.meta["ucd"], column.description) == (
                "deg",
                "pos.eq.ra;meta.main",
                "Right ascension, ICRS",
            )
        assert parquet.schema.field("ra").metadata[b"unit"] == b"deg"


def test_special_names_survive_votable_and_csv(export_directory):
    assert set(Table.read(export_directory / "votable" / "sources.vot")["name"][-5:]) == set(SPECIAL_NAMES)
    with (export_directory / "csv" / "sources.csv").open(encoding="utf-8") as file:
        assert {row["name"] for row in csv.DictReader(file)} >= {f"'{SPECIAL_NAMES[0]}", *SPECIAL_NAMES[1:]}


def test_votables_pass_votlint(export_directory, stilts):
    paths = sorted(export_directory.glob("votable/*.vot"))
    assert len(paths) > 12
    for path in paths:
        assert stilts("votlint", path) == "", path


def test_readme_lists_tables_and_columns(export_directory):
    text = (export_directory / "ReadMe").read_text()
    assert max(map(len, text.splitlines())) <= 80
    relations = [path.stem for path in export_directory.glob("fits/*")]
    assert len(relations) > 12
    assert all(f"Description of file: {relation}\n" in text for relation in relations)
    assert "   D    deg      ra                   Right ascension" in text


@pytest.mark.parametrize(
    "name",
    [
        "parquet/scores.parquet",
        "fits/sources.fits",
        "bulk/cutouts.parquet",
        "manifest.json",
        "ReadMe",
        "SHA256SUMS",
    ],
)
def test_changed_byte_fails_verification_and_import(catalogue, export_copy, name):
    content = bytearray((export_copy / name).read_bytes())
    content[len(content) // 2 if name != "SHA256SUMS" else 3] ^= 1
    (export_copy / name).write_bytes(content)
    for operation in (catalogue.verify_release, catalogue.import_release):
        with pytest.raises(OddskyError, match=name if name != "SHA256SUMS" else "ReadMe|SHA256SUMS"):
            operation(export_copy)
    assert not len(catalogue.releases())


@pytest.mark.parametrize(
    ("file_name", "column", "message"),
    [
        ("parquet/outliers.parquet", "score", "a value of score has changed"),
        ("bulk/cutouts.parquet", "x", "the data of checksum"),
    ],
)
def test_import_detects_changed_value_despite_updated_file_checksum(
    catalogue, export_copy, file_name, column, message
):
    table = pyarrow.parquet.read_table(export_copy / file_name)
    values = table[column].to_numpy().copy()
    values[5] = np.nextafter(values[5], 0)
    pyarrow.parquet.write_table(
        table.set_column(table.column_names.index(column), column, [values]), export_copy / file_name
    )
    update_file_checksums(export_copy)
    with pytest.raises(OddskyError, match=f"{file_name}: {message}"):
        catalogue.import_release(export_copy)


@pytest.mark.parametrize(
    ("edit_entries", "message"),
    [
        (lambda entries: entries.update(name="public"), "cannot be called 'public'"),
        (lambda entries: entries.update(name='x"; DROP SCHEMA store; --'), "cannot be called 'x.; DROP"),
        (lambda entries: entries.update(format=2), "made by a newer oddsky"),
        (lambda entries: entries.update(title="\x1b[2J"), "title must be one line"),
        (lambda entries: entries.update(surveys=7), "surveys must be a list, got int"),
        (lambda entries: entries.update(created_at="soon"), "'soon' does not match format"),
        (lambda entries: entries["relations"].pop("sources"), r"sources\.(parquet|fits|vot|csv)"),
        (
            lambda entries: entries["relations"].update({"../../x": entries["relations"]["bpt"]}),
            "invalid relation '../../x'",
        ),
        (
            lambda entries: entries["relations"]["bpt"]["columns"][0].update(
                type="text); DROP SCHEMA store; --"
            ),
            "bpt has an invalid column 'survey'",
        ),
    ],
)
def test_import_rejects_invalid_manifest(catalogue, export_copy, edit_entries, message):
    entries = json.loads((export_copy / "manifest.json").read_text())
    original_checksum = entries.pop("checksum")
    edit_entries(entries)
    manifest_text = Manifest.from_entries(entries).text
    (export_copy / "manifest.json").write_text(manifest_text)
    # The ReadMe repeats the name and the checksum. If it differed, the import would fail for that reason.
    readme_text = (export_copy / "ReadMe").read_text().replace("dr1", entries["name"], 1)
    (export_copy / "ReadMe").write_text(
        readme_text.replace(original_checksum, json.loads(manifest_text)["checksum"])
    )
    update_file_checksums(export_copy)
    with pytest.raises(OddskyError, match=message):
        catalogue.import_release(export_copy)
    assert len(catalogue.releases()) == 0
    assert fetch_value(catalogue, "SELECT count(*) FROM store.spectrum") == 0


def test_import_rejects_symlink_and_unlisted_file(catalogue, export_copy, export_directory):
    (export_copy / "ReadMe").unlink()
    (export_copy / "ReadMe").symlink_to(export_directory / "ReadMe")
    (export_copy / "run.sql").write_text("DROP SCHEMA store")
    with pytest.raises(
        OddskyError, match=r"ReadMe: it is not a plain file.\n.*'run.sql': it is not in SHA256SUMS"
    ):
        catalogue.import_release(export_copy)


def test_trees_reject_out_of_range_child_index(released_catalogue):
    with connect(released_catalogue.url, release="dr1") as release:
        trees = fetch_current_runs(release.connection, "kids")[0].load_model(release.connection).forest.trees
    nodes = trees.nodes.copy()
    nodes["child"][0] = len(nodes)
    with pytest.raises(ValueError, match="outside themselves"):
        replace(trees, nodes=nodes)


def test_export_to_full_disk_leaves_no_files(released_catalogue, tmp_path, monkeypatch):
    def raise_disk_full(table_stream, path):
        next(iter(table_stream.batches))
        raise OSError("No space left on device")

    monkeypatch.setattr("oddsky.etl.bundles.export.write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        released_catalogue.export_release("dr1", tmp_path / "dr1")
    assert (list(tmp_path.iterdir()), len(released_catalogue.releases())) == ([], 1)


def edit_fits_value(path):
    with fits.open(path, mode="update") as hdus:
        hdus[1].data["score"][0] += 1


def replace_bytes(old, new):
    def edit_file(path):
        content = path.read_bytes()
        assert old in content
        path.write_bytes(content.replace(old, new, 1))

    return edit_file


@pytest.mark.parametrize(
    ("name", "edit_file"),
    [
        ("fits/outliers.fits", edit_fits_value),
        ("fits/outliers.fits", lambda path: fits.setval(path, "TUNIT8", value="rad", ext=1)),
        ("fits/outliers.fits", lambda path: path.write_bytes(path.read_bytes()[:5000])),
        ("fits/outliers.fits", lambda path: path.unlink()),
        ("fits/extra.fits", lambda path: path.write_text("extra")),
        ("votable/outliers.vot", replace_bytes(b"<TD>1</TD>", b"<TD>7</TD>")),
        ("votable/outliers.vot", replace_bytes(b'unit="deg"', b'unit="rad"')),
        ("votable/outliers.vot", replace_bytes(b"</TABLEDATA>", b"<")),
        ("csv/outliers.csv", replace_bytes(b"gama", b"kids")),
        ("ReadMe", replace_bytes(b"CC-BY-4.0", b"CC0")),
    ],
)
def test_verify_detects_edited_derived_file_despite_updated_checksum(catalogue, export_copy, name, edit_file):
    edit_file(export_copy / name)
    update_file_checksums(export_copy)
    with pytest.raises(OddskyError, match=f"{name}: it "):
        catalogue.verify_release(export_copy)


def test_verify_accepts_reformatted_file(released_catalogue, export_copy):
    for name in ("latents", "photometry", "sources"):
        path = export_copy / "votable" / f"{name}.vot"
        path.write_bytes(path.read_bytes().replace(b"</TR>\n", b"</TR>\n  "))
    replace_bytes(b"conforms to FITS standard", b"conforms to fits standard")(
        export_copy / "fits" / "latents.fits"
    )
    update_file_checksums(export_copy)
    assert released_catalogue.verify_release(export_copy) == released_catalogue.verify_release("dr1")


def test_ingest_replaces_origin_of_imported_pixel_data(catalogue, export_directory, simulation):
    catalogue.import_release(export_directory)
    path = list_gama_files(simulation)[0]
    catalogue.ingest_gama(path)
    assert fetch_value(catalogue, "SELECT origin FROM spectra") == str(path)
    catalogue.verify_release("dr1")
