"""Comparison of a ranking with a published list."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from oddsky.api import InvalidInputError, NotFoundError
from oddsky.etl.readers.tables.lists import read_list
from tests.helpers import fetch_rows, fetch_value, invoke_cli, write_text


def select_top_indices(scores, count):
    return set(np.argsort(-scores, kind="stable")[:count])


@pytest.mark.parametrize("line_format", ["{} {:.1f}\n", "{},{:.1f}\r\n", '"{}";{:.1e}\n\n'])
def test_correlation_and_overlap_match_scipy(ranked_catalogue, tmp_path, line_format):
    run = ranked_catalogue.sql("SELECT name, score FROM outliers WHERE survey = 'gama' ORDER BY name")
    list_scores = np.round(10 * run["score"] + np.random.default_rng(0).normal(0, 0.5, len(run)), 1)
    path = write_text(tmp_path / "scores.txt", "".join(map(line_format.format, run["name"], list_scores)))
    [summary] = ranked_catalogue.compare(path, top=40).summary
    assert summary["spearman"] == pytest.approx(spearmanr(run["score"], list_scores).statistic)
    expected_overlap = len(select_top_indices(run["score"], 40) & select_top_indices(list_scores, 40))
    assert summary["top_overlap"] == summary["found"] == expected_overlap > 0


def test_comparison_reports_outcome_by_target_and_recovery_by_type(ranked_catalogue, tmp_path):
    ranked_catalogue.detect("spectrum_urf", sample="snr5", headline=True)
    [(top_name,), (low_name,)] = fetch_rows(
        ranked_catalogue, "SELECT name FROM outliers WHERE survey = 'gama' AND rank IN (1, 200) ORDER BY rank"
    )
    faint_name = fetch_value(ranked_catalogue, "SELECT name FROM sources WHERE snr < 5 LIMIT 1")
    path = write_text(
        tmp_path / "list.csv",
        f"SpecID,Type\n{top_name},QSO\n{low_name},QSO\n{faint_name},BLEND\nnobody,BLEND\n",
    )
    comparison = ranked_catalogue.compare(path)
    assert list(comparison.targets["name", "outcome"].iterrows()) == [
        (top_name, "found"),
        (low_name, "ranked lower"),
        (faint_name, "not ranked: outside the sample snr5"),
        ("nobody", "not in the survey"),
    ]
    recovery = comparison.by_type["type", "targets", "rankable", "found"]
    assert list(recovery.iterrows()) == [("BLEND", 2, 0, 0), ("QSO", 2, 2, 1)]
    output = invoke_cli(ranked_catalogue, "compare", path)
    assert "3 missed" in output
    assert low_name in output
    assert top_name not in output


def test_list_that_matches_no_survey_is_rejected(ranked_catalogue, tmp_path):
    path = write_text(tmp_path / "list.txt", "NGC 4001\nNGC 4002\n")
    with pytest.raises(
        InvalidInputError, match="no ranked survey has any of its 2 names, such as 'NGC 4001'"
    ):
        ranked_catalogue.compare(path)


def test_missing_run_is_reported_with_its_criteria(ranked_catalogue, tmp_path):
    path = write_text(tmp_path / "list.txt", "SIM_Y1_001_001\n")
    with pytest.raises(NotFoundError, match="No run matches survey='gama', preset='paper'"):
        ranked_catalogue.compare(path, survey="gama", preset="paper")


@pytest.mark.parametrize(
    ("file_name", "entry_count", "first_type"),
    [
        ("SNR5_SCORES.txt", 65_274, None),
        ("SNR5_LOF.csv", 63_839, None),
        ("inspected_250.csv", 248, "BLEND"),
        ("errors.csv", 3_785, "fringe"),
        ("stars.csv", 2_320, "Mstar"),
        ("GAMA_COMMENTS.csv", 5_316, "strong emission lines"),
    ],
)
def test_read_list_parses_formsma_lists(shared_data, file_name, entry_count, first_type):
    entries = read_list(shared_data / "gama" / "formsma2020" / file_name, {})
    assert (len(entries), entries[0].type) == (entry_count, first_type)


@pytest.mark.parametrize("mark", ["1", "1.0", "TRUE", "x"])
def test_read_list_accepts_each_spelling_of_true(tmp_path, mark):
    text = f"name,z,fringe,sky\nG01,0.1,{mark},\nG02,0.2,{mark},{mark}\nG03,0.3,0,\n"
    entries = read_list(write_text(tmp_path / "list.csv", text), {})
    assert [entry.type for entry in entries] == ["fringe", "fringe + sky", None]


def test_read_list_does_not_treat_non_numeric_first_row_as_header(tmp_path):
    path = write_text(tmp_path / "list.csv", "name,type,score\nG01,QSO,NaN\nG02,SF,0.5\n")
    assert read_list(path, {}) == [("G01", None, "QSO"), ("G02", 0.5, "SF")]
