"""Stored data changes only on request: by `--replace`, or by removing a survey."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from oddsky.api import OddskyError
from oddsky.etl.loading.loader import Loader
from oddsky.schema import retention
from oddsky.schema.records import Photometry, Source, Spectrum
from oddsky.schema.tables import metadata
from tests.helpers import digest_views, fetch_rows, fetch_value, insert_sources, list_gama_files, run_oddsky

SOURCE = Source(
    "a", ra=1.0, dec=1.0, z=0.1, z_is_photometric=False, photometry=Photometry(("r",), np.float32([19]))
)
STALE_RUNS_QUERY = "SELECT survey FROM runs WHERE is_current AND is_stale"


def test_changed_spectrum_requires_replace_and_makes_runs_stale(ranked_catalogue, simulation, tmp_path):
    original_path, revised_path = list_gama_files(simulation)[0], tmp_path / "new.fit"
    pixels, header = fits.getdata(original_path, header=True)
    header["Z"] = 0.5
    fits.writeto(revised_path, 2 * pixels, header)
    original_digests = digest_views(ranked_catalogue)
    stderr = run_oddsky("ingest", "gama", revised_path, on=ranked_catalogue, status=1).stderr
    assert "with another spectrum. Use --replace" in stderr
    ranked_catalogue.ingest_gama(original_path, replace=True)
    assert digest_views(ranked_catalogue) == original_digests
    assert fetch_rows(ranked_catalogue, STALE_RUNS_QUERY) == []

    run_oddsky("ingest", "gama", revised_path, "--replace", on=ranked_catalogue)
    query = "SELECT * FROM spectra JOIN sources USING (survey, name) WHERE name = %s"
    [row] = ranked_catalogue.sql(query, [original_path.stem])
    np.testing.assert_array_equal(row["flux"], 2 * pixels[0])
    assert (row["z"], row["origin"]) == (0.5, str(revised_path))
    stderr = run_oddsky("status", on=ranked_catalogue).stderr
    assert "gama has changed since these ran, so they are stale: spectrum_urf" in stderr
    assert ranked_catalogue.status()["stale_runs"].tolist() == [1, 0, 0]
    ranked_catalogue.score(against="gama")
    assert fetch_rows(ranked_catalogue, STALE_RUNS_QUERY) == []
    ranked_catalogue.flag(original_path.stem, exclude=True)
    assert fetch_rows(ranked_catalogue, STALE_RUNS_QUERY) == [("gama",)]


def test_contradicting_files_conflict_even_with_replace(catalogue):
    insert_sources(catalogue, "s", [SOURCE])
    sources_by_path = {Path("b"): replace(SOURCE, z=0.2), Path("c"): replace(SOURCE, z=0.3)}
    loader = Loader(catalogue.connection, "s", replace=True)
    [failure] = loader.load_files(list(sources_by_path), lambda path: [sources_by_path[path]]).failures
    assert failure.startswith("c: the survey already has a, with z 0.2 rather than 0.3")
    assert fetch_value(catalogue, "SELECT z FROM sources") == 0.2


def test_photometric_redshift_is_replaceable_if_spectrum_has_no_redshift(catalogue):
    spectrum = Spectrum(np.ones(2, "f4"), np.ones(2, "f4"), "air", start=5000, step=1)
    insert_sources(catalogue, "s", [Source("a", spectrum=spectrum), replace(SOURCE, z_is_photometric=True)])
    revised_sources = [replace(SOURCE, z=0.2, z_is_photometric=True)]
    for should_replace, failure_count, expected_z in ((False, 1, 0.1), (True, 0, 0.2)):
        loader = Loader(catalogue.connection, "s", replace=should_replace)
        report = loader.load_files([Path("b")], lambda _: revised_sources)
        assert len(report.failures) == failure_count
        assert fetch_value(catalogue, "SELECT z FROM sources") == expected_z


def test_changed_cutout_size_requires_replace(ranked_catalogue, simulation):
    image_directory = simulation.directory / "kids" / "images"
    with pytest.raises(OddskyError, match=r"another cutout\. Use --replace"):
        ranked_catalogue.ingest_images(image_directory, survey="kids", size=20)
    ranked_catalogue.ingest_images(image_directory, survey="kids", size=20, replace=True)
    assert fetch_rows(ranked_catalogue, "SELECT DISTINCT cardinality(pixels) FROM cutouts") == [(400,)]


def test_remove_deletes_one_survey_and_preserves_others(ranked_catalogue):
    kids_relations = [
        f"(SELECT * FROM {view} WHERE survey = 'kids')"
        for view in ("sources", "cutouts", "outliers", "latents")
    ]
    original_digests = digest_views(ranked_catalogue, kids_relations)
    ranked_catalogue.flag(ranked_catalogue.top(1, survey="gama")["name"][0], exclude=True)
    assert (
        "Delete gama, with 400 sources" in run_oddsky("remove", "gama", on=ranked_catalogue, status=1).stderr
    )
    run_oddsky("remove", "gama", "--yes", on=ranked_catalogue)
    assert digest_views(ranked_catalogue, kids_relations) == original_digests
    assert fetch_rows(ranked_catalogue, "SELECT survey FROM surveys") == [("kids",)]
    for table in ("spectrum", "line", "override"):
        assert fetch_value(ranked_catalogue, f"SELECT count(*) FROM store.{table}") == 0
    assert (
        fetch_value(ranked_catalogue, "SELECT count(*) FROM pg_tables WHERE tablename ~ '^score_\\d+$'") == 1
    )


def test_retention_lists_cover_every_table():
    covered_tables = {
        *retention.RUN_TABLES,
        *retention.SOURCE_TABLES,
        *retention.SURVEY_TABLES,
        *retention.DATA_TABLES,
    }
    remaining_tables = {table.name for table in metadata.tables.values()} - covered_tables
    assert remaining_tables == {"survey", "run", "sample", "model", "score", "latent", "measure", "release"}
