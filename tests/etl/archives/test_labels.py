"""Labels from VizieR and from files, and lookups in SIMBAD."""

import numpy as np
import pytest
from astropy.table import Table

from oddsky.api import OddskyError
from tests.helpers import fetch_rows, fetch_value, invoke_cli, run_oddsky

LABELS_QUERY = "SELECT name, label FROM labels ORDER BY name"


@pytest.fixture(scope="module")
def vizier_rows(archive_server, kids_rows):
    """Every second KiDS source under another name, offset by 0.4 arcsec. The first is offset by 5."""
    table = Table(kids_rows[::2]["ID", "RAJ2000", "DECJ2000"], names=("kids_name", "RAJ2000", "DEJ2000"))
    table["DEJ2000"] += np.append(5, np.full(len(table) - 1, 0.4)) / 3600
    table["recno"] = np.arange(len(table))
    table["ID"] = [f"DR3 {index}" for index in range(len(table))]
    table["CLASS"] = np.resize(["QSO", "STAR", "GALAXY"], len(table))
    archive_server.add_table('"J/A+A/624/A13/catalog"', table)
    table_names = ['"J/A+A/624/A13/catalog"', '"J/A+A/624/A130/other"', '"J/X/1/a"', '"J/X/1/b"']
    archive_server.add_table("TAP_SCHEMA.tables", Table({"table_name": table_names}))
    return table


def test_vizier_labels_match_by_position_and_appear_in_summary(archive, ranked_catalogue, vizier_rows):
    archive.row_limit = 200
    run_oddsky("ingest", "labels", "J/A+A/624/A13", "--survey", "kids", on=ranked_catalogue)
    matched_rows = vizier_rows[1:]
    assert fetch_rows(ranked_catalogue, LABELS_QUERY) == sorted(matched_rows.iterrows("kids_name", "CLASS"))
    assert fetch_value(ranked_catalogue, "SELECT avg(separation_arcsec) FROM labels") == pytest.approx(0.4)

    scores = ranked_catalogue.sql(
        "SELECT name, score, percentile FROM scores WHERE detector = 'photometry_urf'"
    )
    quasar_names = matched_rows["kids_name"][matched_rows["CLASS"] == "QSO"]
    quasar_scores = scores[np.isin(scores["name"], quasar_names)]
    is_over_two_sigma = quasar_scores["score"] > scores["score"].mean() + 2 * scores["score"].std()
    median_percentile = np.median(quasar_scores["percentile"].data)
    query = "SELECT ranked, over_two_sigma, median_percentile FROM outliers_by_label WHERE label = 'QSO'"
    assert fetch_rows(ranked_catalogue, query) == [
        (len(quasar_scores), is_over_two_sigma.sum(), pytest.approx(median_percentile))
    ]


@pytest.mark.parametrize(
    ("identifier", "message"), [("J/X/1", "Choose from: J/X/1/a, J/X/1/b"), ("J/X/2", "no such catalogue")]
)
def test_unknown_or_ambiguous_catalogue_is_rejected(
    archive, ranked_catalogue, vizier_rows, identifier, message
):
    with pytest.raises(OddskyError, match=message):
        ranked_catalogue.ingest_labels(identifier, survey="kids")


def test_file_labels_match_by_name_first_and_require_replace_to_change(ranked_catalogue, tmp_path):
    query = "SELECT name, ra, dec FROM sources WHERE survey = 'gama' ORDER BY name LIMIT 2"
    (first_name, *_), (second_name, ra, dec) = fetch_rows(ranked_catalogue, query)
    path = tmp_path / "labels.csv"
    lines = [
        "id,ra,dec,type",
        f"{first_name},1,1,lens",  # the name decides, whatever the position
        f"far,{ra},{dec + 2e-4},wrong",
        f"near,{ra},{dec + 1e-4},=merger",
    ]
    path.write_text("\n".join(lines) + "\n")
    for _ in range(2):
        ranked_catalogue.ingest_labels(path, survey="gama")
    assert fetch_rows(ranked_catalogue, LABELS_QUERY) == [(first_name, "lens"), (second_name, "=merger")]

    path.write_text(f"{first_name}\n")
    with pytest.raises(OddskyError, match="--label"):
        ranked_catalogue.ingest_labels(path, survey="gama")
    with pytest.raises(OddskyError, match=f"already has {first_name}, with the label lens.*--replace"):
        ranked_catalogue.ingest_labels(path, survey="gama", label="ring")
    assert len(fetch_rows(ranked_catalogue, LABELS_QUERY)) == 2
    ranked_catalogue.ingest_labels(path, survey="gama", label="ring", replace=True)
    assert fetch_rows(ranked_catalogue, LABELS_QUERY) == [(first_name, "ring")]


def test_simbad_results_are_stored_including_non_matches(archive, ranked_catalogue):
    top = ranked_catalogue.top(60, survey="gama")
    nearest_sources = top[[0, 0, 2, 55]]
    offsets_arcsec = np.array([2, 1, 10, 0])
    objects = {
        "oid": [1, 2, 3, 4],
        "main_id": ["second nearest", "nearest", "too far", "exact"],
        "ra": nearest_sources["ra"].data,
        "dec": nearest_sources["dec"].data + offsets_arcsec / 3600,
        "otype": ["G"] * 4,
        "nbref": [1, 7, 2, 0],
    }
    archive.add_table("basic", Table(objects))
    archive.choose_failure = lambda path, repeat_count: (
        "500" if path.endswith("/sync") and repeat_count == 0 else None
    )
    results = ranked_catalogue.simbad(60, survey="gama")
    assert results["name"].tolist() == top["name"].tolist()
    matches = results[results["in_simbad"]]
    assert list(matches.iterrows("rank", "simbad_id", "papers")) == [(1, "nearest", 7), (56, "exact", 0)]
    query = (
        "SELECT min(rank), count(*) FROM outliers JOIN literature USING (survey, name) WHERE NOT in_simbad"
    )
    assert fetch_rows(ranked_catalogue, query) == [(2, 58)]

    archive.reset_state()
    assert "nearest" in invoke_cli(ranked_catalogue, "simbad", "-n", 5, "--survey", "gama")
    assert not archive.request_log
