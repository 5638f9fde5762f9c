"""Creating, querying, comparing and dropping releases."""

import json

import psycopg
import pytest
from astropy.io import fits
from scipy.stats import spearmanr

from oddsky.api import OddskyError, connect
from oddsky.schema.migrate import upgrade_database
from oddsky.schema.records import Source
from oddsky.schema.views import FUNCTIONS, VIEWS
from tests.helpers import (
    digest_views,
    fetch_rows,
    fetch_value,
    insert_sources,
    invoke_cli,
    list_gama_files,
    run_oddsky,
)
from tests.schema.releases.conftest import SPECIAL_SURVEY, compute_result_digests

# A release omits directory paths, notes or superseded rows from these.
REDACTED_RELATIONS = {
    "spectra",
    "photometry",
    "cutouts",
    "overrides",
    "verdicts",
    "verdict_history",
    "runs",
    "samples",
    "models",
}


def replace_spectra(catalogue, simulation, directory, count=5):
    for path in list_gama_files(simulation)[:count]:
        data, header = fits.getdata(path, header=True)
        fits.writeto(directory / path.name, data[:, ::-1], header)
    catalogue.ingest_gama(directory, replace=True)


def test_release_matches_live_catalogue(released_catalogue):
    live_digests, frozen_digests = (
        compute_result_digests(released_catalogue, "public"),
        compute_result_digests(released_catalogue, "dr1"),
    )
    assert {name for name in live_digests if live_digests[name] != frozen_digests[name]} <= REDACTED_RELATIONS
    for view, columns in (
        ("spectra", "wavelength, flux, error"),
        ("cutouts", "pixels, cd_arcsec, pixel_scale"),
        ("photometry", "mag"),
    ):
        queries = [
            f"(SELECT survey, name, checksum, {columns} FROM {schema_name}.{view})"
            for schema_name in ("public", "dr1")
        ]
        assert fetch_value(released_catalogue, f"SELECT count(*) FROM dr1.{view}") > 0
        live_digest, frozen_digest = digest_views(released_catalogue, queries).values()
        assert frozen_digest == live_digest
    for view in VIEWS:
        query = """SELECT attname, atttypid, col_description(attrelid, attnum) FROM pg_attribute
                   WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
        assert fetch_rows(released_catalogue, query, f"dr1.{view}") == fetch_rows(
            released_catalogue, query, view
        )
    query = "SELECT proname FROM pg_proc WHERE pronamespace = 'dr1'::regnamespace"
    assert {name for (name,) in fetch_rows(released_catalogue, query)} >= set(FUNCTIONS)
    assert (
        fetch_value(
            released_catalogue,
            "SELECT count(*) FROM pg_indexes WHERE schemaname = 'dr1' AND indexdef ~ 'hnsw'",
        )
        == 2
    )


def test_release_is_unaffected_by_later_changes(trained_catalogue, simulation, tmp_path):
    manifest = trained_catalogue.create_release("dr1")
    name = trained_catalogue.top(1, survey="gama")["name"][0]

    def query_release():
        with connect(trained_catalogue.url, release="dr1") as release:
            scores = release.score(list_gama_files(simulation)[0], against="gama")
            return {
                "digests": compute_result_digests(trained_catalogue, "dr1"),
                "reconstruction": release.reconstruct(name)["model"].tobytes(),
                "scores": scores["score"].tolist(),
            }

    initial_results = query_release()
    replace_spectra(trained_catalogue, simulation, tmp_path)
    trained_catalogue.ingest_images(
        simulation.directory / "kids" / "images", survey="kids", size=40, replace=True
    )
    trained_catalogue.flag(name, z=0.7)
    trained_catalogue.detect("spectrum_residual", "spectrum_urf", "image_residual", seed=1)
    assert trained_catalogue.prune().runs == 3  # those that the detect above superseded
    trained_catalogue.sql("COMMENT ON SCHEMA store IS 'an older version'")
    trained_catalogue.sql("CREATE OR REPLACE VIEW public.agreement AS SELECT * FROM agreement_above(1)")
    upgrade_database(trained_catalogue.url)
    assert (
        compute_result_digests(trained_catalogue, "public")["outliers"]
        != initial_results["digests"]["outliers"]
    )
    assert query_release() == initial_results
    for survey in ("gama", "kids"):
        trained_catalogue.remove(survey)
    assert query_release() == initial_results
    assert trained_catalogue.verify_release("dr1") == manifest

    trained_catalogue.drop_release("dr1")
    assert trained_catalogue.prune().data == 1300
    assert fetch_value(trained_catalogue, "SELECT count(*) FROM models") == 0


def test_release_omits_notes_paths_and_other_surveys_by_default(released_catalogue, simulation):
    def dump_as_text(schema_name):
        views = (view for view in VIEWS if view not in ("spectra", "cutouts", "models"))
        queries = [
            *(f"TABLE {schema_name}.{view}" for view in views),
            f"SELECT origin FROM {schema_name}.spectra",
        ]
        return str([fetch_rows(released_catalogue, query) for query in queries])

    assert "private" not in dump_as_text("dr1")
    assert str(simulation.directory) not in dump_as_text("dr1")
    output = run_oddsky(
        "release", "create", "dr2", "--survey", "gama", "--with-verdicts", on=released_catalogue
    ).stderr
    assert "Release dr2 holds gama (400 sources), and 1 runs. Verdicts and notes are in it." in output
    text = dump_as_text("dr2")
    assert "a private note" in text
    assert "private\\nwords" in text
    assert "kids" not in text
    assert "SIM J" not in text


def test_manifest_records_provenance(released_catalogue):
    manifest = json.loads(fetch_value(released_catalogue, "SELECT manifest::text FROM dr1.releases"))
    assert [manifest[key] for key in ("authors", "licence", "doi")] == [["A", "Ø"], "CC-BY-4.0", "10.0/x"]
    assert manifest["acknowledgements"] == ["Some or all of this data is simulated."]
    assert [
        (run["detector"], run["seed"], run["settings"]["forest"]["dimensions"] > 0)
        for run in manifest["runs"]
    ] == [("photometry_urf", 0, True), ("spectrum_urf", 0, True)]
    assert manifest["relations"]["outliers"]["rows"] == fetch_value(
        released_catalogue, "SELECT count(*) FROM outliers"
    )
    insert_sources(
        released_catalogue, "real_names", [Source("G09_Y1_AX1_121"), Source("KiDSDR4 J002018.968-284111.45")]
    )
    gama_acknowledgement, kids_acknowledgement = released_catalogue.create_release(
        "real", surveys="real_names"
    )["acknowledgements"]
    assert "GAMA is funded by" in gama_acknowledgement
    assert "177.A-3016" in kids_acknowledgement


def test_create_rejects_stale_runs(released_catalogue, simulation, tmp_path):
    replace_spectra(released_catalogue, simulation, tmp_path, 1)
    with pytest.raises(
        OddskyError, match="gama has changed since these ran, so they are stale: spectrum_urf"
    ):
        released_catalogue.create_release("dr2")
    released_catalogue.create_release("dr2", surveys="kids")


@pytest.mark.parametrize(
    "name",
    [
        "dr1",
        "public",
        "store",
        "pg_x",
        "oddsky",
        "live",
        "select",
        "DR2",
        "a/b",
        "../x",
        'a"b',
        "a'; --",
        "x" * 64,
        "",
    ],
)
def test_invalid_or_existing_name_is_rejected(released_catalogue, export_directory, name):
    schemas = fetch_rows(released_catalogue, "TABLE pg_namespace")
    for operation in (
        lambda: released_catalogue.create_release(name),
        lambda: released_catalogue.import_release(export_directory, name=name),
    ):
        with pytest.raises(OddskyError, match="already" if name in ("dr1", "oddsky") else "cannot be called"):
            operation()
    if name != "dr1":
        for operation in (
            released_catalogue.drop_release,
            released_catalogue.verify_release,
            lambda release_name: connect(released_catalogue.url, release=release_name),
        ):
            with pytest.raises(OddskyError, match="Unknown release"):
                operation(name)
    assert fetch_rows(released_catalogue, "TABLE pg_namespace") == schemas


def test_diff_reports_each_change_type(released_catalogue, simulation, tmp_path):
    replace_spectra(released_catalogue, simulation, tmp_path, 2)
    released_catalogue.remove(SPECIAL_SURVEY)
    insert_sources(released_catalogue, "gama", [Source("new")])
    released_catalogue.flag("SIM_Y1_001_050", exclude=True)
    released_catalogue.detect("spectrum_urf", seed=3)
    released_catalogue.sql(  # as when a later version changes a preset
        """UPDATE store.run SET settings = jsonb_set(settings, '{features, limits, rest_to}', '7000')
           WHERE seed = 3"""
    )
    released_catalogue.create_release("dr2")
    diff = released_catalogue.diff_releases("dr1", "dr2", top=20)

    def get_changed_values(change, column="name"):
        return set(diff[column][(diff["change"] == change) & (diff["survey"] != "kids")].tolist())

    old_ranks, new_ranks = (
        dict(
            fetch_rows(
                released_catalogue, f"SELECT name, rank FROM {release_name}.outliers WHERE survey = 'gama'"
            )
        )
        for release_name in ("dr1", "dr2")
    )
    old_top, new_top = (
        {name for name, rank in ranks.items() if rank <= 20} for ranks in (old_ranks, new_ranks)
    )
    assert old_top != new_top
    assert (get_changed_values("left top"), get_changed_values("entered top")) == (
        old_top - new_top,
        new_top - old_top,
    )
    spearman_rho = spearmanr(
        [(old_ranks[name], new_ranks[name]) for name in old_ranks.keys() & new_ranks.keys()]
    ).statistic
    assert float(*get_changed_values("rank correlation", "after")) == pytest.approx(spearman_rho, abs=1e-4)
    assert (get_changed_values("source added"), len(get_changed_values("source removed"))) == ({"new"}, 5)
    assert get_changed_values("data replaced") == {"SIM_Y1_001_001", "SIM_Y1_001_002"}
    assert "SIM_Y1_001_050" in get_changed_values("flag raised")
    assert {subject.rpartition(" ")[2] for subject in get_changed_values("setting changed", "subject")} == {
        "seed",
        "features.limits.rest_to",
    }
    assert set(released_catalogue.diff_releases("dr2")["change"]) == {"rank correlation"}
    assert "null to 7000" in invoke_cli(released_catalogue, "release", "diff", "dr1", "dr2")


def test_query_commands_accept_release_and_cannot_write(released_catalogue, tmp_path):
    commands = (
        ["top"],
        ["similar", "SIM_Y1_001_002"],
        ["status"],
        ["flag", "SIM_Y1_001_002"],
        ["sql", "TABLE bpt ORDER BY name"],
    )
    initial_results = [invoke_cli(released_catalogue, *command) for command in commands]
    released_catalogue.remove("gama")
    assert [
        invoke_cli(released_catalogue, *command, "--release", "dr1") for command in commands
    ] == initial_results
    assert "dr1" in invoke_cli(released_catalogue, "release", "list")
    with connect(released_catalogue.url, release="dr1") as release:
        release.show("SIM_Y1_001_002", path=tmp_path / "a.png")
        assert "spectrum_urf" in release.report(tmp_path / "a.html").read_text()
        for operation in (
            release.detect,
            release.prune,
            lambda: release.flag("SIM_Y1_001_002", exclude=True),
        ):
            with pytest.raises(OddskyError, match=r"never changes|read-only"):
                operation()


def test_drop_fails_if_user_view_depends_on_release(released_catalogue):
    released_catalogue.sql("CREATE VIEW user_view AS TABLE dr1.outliers")
    with pytest.raises(OddskyError, match="user_view depends on"):
        released_catalogue.drop_release("dr1")
    released_catalogue.verify_release("dr1")


def test_reader_role_can_query_every_release_but_not_write(released_catalogue, tmp_path):
    role = f"reader_{released_catalogue.connection.info.dbname}"
    assert len(invoke_cli(released_catalogue, "db", "reader", role).strip()) == 24
    released_catalogue.create_release("dr2")
    url = released_catalogue.url.replace("oddsky@", f"{role}@")
    for release in (None, "dr1", "dr2"):
        with connect(url, release=release) as reader_catalogue:
            assert len(reader_catalogue.similar("SIM_Y1_001_002")) == 10
    with connect(url) as reader_catalogue:
        reader_catalogue.show("SIM_Y1_001_002", path=tmp_path / "a.png")
        for statement in (
            "TABLE store.source",
            "DELETE FROM overrides",
            "CREATE TABLE x ()",
            "DROP TABLE dr1.bpt",
        ):
            with pytest.raises(
                psycopg.errors.InsufficientPrivilege, match=r"permission denied|must be owner"
            ):
                reader_catalogue.connection.execute(statement)
