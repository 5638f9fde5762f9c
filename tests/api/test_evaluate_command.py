"""`oddsky evaluate` and `Catalogue.evaluate`."""

import csv

from tests.helpers import digest_views, fetch_value, invoke_cli


def test_evaluation_is_stored_with_its_run_and_changes_no_result(trained_catalogue):
    views = ("sources", "spectra", "scores", "flags", "runs", "latents")
    original_digests = digest_views(trained_catalogue, views)
    table = trained_catalogue.evaluate(count=30, top=5)
    assert digest_views(trained_catalogue, views) == original_digests
    assert set(table["detector"]) == {"spectrum_residual", "photometry_isolation", "image_residual"}
    assert set(table["planted"]) == {30}
    for detector_rows in table.group_by("detector").groups:
        assert detector_rows["share"].mean() > 0.4
        assert detector_rows["seed_spearman"][0] > 0.8
    snr_bin_query = "SELECT count(DISTINCT snr_from) FROM evaluations WHERE oddity = 'quasar'"
    assert fetch_value(trained_catalogue, snr_bin_query) == 3

    output = invoke_cli(
        trained_catalogue, "evaluate", "spectrum_urf", "--count", 30, "--top", 5, "--format", "csv"
    )
    forest_recall = {row["oddity"]: float(row["share"]) for row in csv.DictReader(output.splitlines())}
    [headline_recall] = table["share"][table["oddity"] == "coronal_lines"]
    assert forest_recall["coronal_lines"] < headline_recall
