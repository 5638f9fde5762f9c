"""The views that combine surveys and detectors."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from oddsky.schema.records import Photometry, Source, Spectrum
from tests.helpers import fetch_rows, fetch_value, insert_sources

MATCH_RADIUS_ARCSEC = 1.5
SPECTRUM = Spectrum(np.ones(2, "f4"), np.ones(2, "f4"), "air", start=5000, step=1)
PHOTOMETRY = Photometry(("r",), np.float32([20]))


def test_counterparts_match_astropy_across_ra_zero_and_report_coverage(catalogue):
    rng = np.random.default_rng(0)
    imaged_coordinates = SkyCoord(*rng.uniform(-0.03, 0.03, (2, 1500)), unit="deg")
    target_coordinates = SkyCoord(*rng.uniform(-0.02, 0.02, (2, 300)), unit="deg")
    for survey, coordinates, data in (
        ("k", imaged_coordinates, {"photometry": PHOTOMETRY}),
        ("g", target_coordinates, {"spectrum": SPECTRUM}),
    ):
        positions = enumerate(zip(coordinates.ra.deg.tolist(), coordinates.dec.deg.tolist(), strict=True))
        insert_sources(
            catalogue, survey, [Source(str(index), ra=ra, dec=dec, **data) for index, (ra, dec) in positions]
        )
    uncovered_sources = [
        Source("beside", ra=0.04, dec=0.0, spectrum=SPECTRUM),
        Source("nowhere", spectrum=SPECTRUM),
    ]
    insert_sources(catalogue, "g", uncovered_sources)

    separations = target_coordinates[:, None].separation(imaged_coordinates).arcsec
    expected = {source.name: ("no coverage", None, None) for source in uncovered_sources}
    for index, target_separations in enumerate(separations):
        match_count = np.count_nonzero(target_separations <= MATCH_RADIUS_ARCSEC)
        if match_count == 0:
            expected[str(index)] = ("none found", None, None)
        else:
            status = "matched" if match_count == 1 else "ambiguous"
            nearest_name = str(target_separations.argmin())
            expected[str(index)] = (status, nearest_name, pytest.approx(target_separations.min()))
    rows = fetch_rows(catalogue, "SELECT name, status, counterpart, separation_arcsec FROM counterparts")
    assert {name: tuple(values) for name, *values in rows} == expected
    assert len({status for _, status, _, _ in rows}) == 4


def test_agreement_matches_brute_force(trained_catalogue):
    spectrum_names = dict(
        fetch_rows(trained_catalogue, "SELECT counterpart, name FROM counterparts WHERE status = 'matched'")
    )
    ranked_galaxies, detections = {}, {}
    for name, detector, percentile in fetch_rows(
        trained_catalogue, "SELECT name, detector, percentile FROM scores"
    ):
        galaxy = spectrum_names.get(name, name)
        ranked_galaxies.setdefault(detector, set()).add(galaxy)
        if percentile >= 90:
            detections.setdefault(galaxy, {})[detector] = percentile
    rows = fetch_rows(
        trained_catalogue,
        "SELECT name, detectors, percentiles, found_together, expected_by_chance FROM agreement_above(90)",
    )
    actual = {
        name: dict(zip(detectors, percentiles, strict=True)) for name, detectors, percentiles, *_ in rows
    }
    assert actual == {name: percentiles for name, percentiles in detections.items() if len(percentiles) > 1}
    assert any(
        {"spectrum", "image"} <= {detector.split("_")[0] for detector in detectors}
        for detectors in actual.values()
    )
    for _, detectors, _, joint_count, expected_by_chance in rows:
        common_galaxies = set.intersection(*(ranked_galaxies[detector] for detector in detectors))
        is_detected = np.array(
            [[detector in detections.get(name, ()) for detector in detectors] for name in common_galaxies]
        )
        assert joint_count == is_detected.all(axis=1).sum()
        assert expected_by_chance == pytest.approx(len(is_detected) * is_detected.mean(axis=0).prod())


def test_thesis_selection_takes_100_100_and_50_distinct_sources(ranked_catalogue):
    expected = []
    for sample, count in (("snr10", 100), ("snr5", 100), ("snr2.5", 50)):
        [run] = ranked_catalogue.detect("spectrum_urf", sample=sample)
        names = fetch_rows(
            ranked_catalogue, "SELECT name FROM scores WHERE run_id = %s ORDER BY rank", int(run["run_id"])
        )
        expected += [(name, sample) for (name,) in names if name not in dict(expected)][:count]
    assert len(expected) > 200
    assert sorted(fetch_rows(ranked_catalogue, "SELECT name, sample FROM thesis_selection")) == sorted(
        expected
    )


def test_two_sigma_selects_scores_two_deviations_above_mean(trained_catalogue):
    for detector, column in (("photometry_urf", "by_photometry"), ("image_dca", "by_image")):
        scores = trained_catalogue.sql("SELECT name, score FROM scores WHERE detector = %s", [detector])
        expected = scores["name"][scores["score"] > scores["score"].mean() + 2 * scores["score"].std()]
        assert fetch_value(
            trained_catalogue, f"SELECT array_agg(name ORDER BY name) FROM two_sigma WHERE {column}"
        ) == sorted(expected)


def test_counterparts_count_bystanders_as_objects_and_coverage(catalogue):
    names = ("bystander", "ambiguous", "none found", "no coverage")
    insert_sources(
        catalogue,
        "g",
        [Source(name, ra=10.0 + index, dec=0.0, spectrum=SPECTRUM) for index, name in enumerate(names)],
    )
    insert_sources(catalogue, "k", [Source("source", ra=11.0, dec=0.0, photometry=PHOTOMETRY)])
    surrounding_positions = [(12 + east, north) for east in (-0.01, 0.01) for north in (-0.01, 0.01)]
    for index, (ra, dec) in enumerate([(10, 0), (11, 0.0002), *surrounding_positions]):
        catalogue.sql("INSERT INTO store.bystander VALUES ('k', %s, %s, %s, 'test')", [f"b{index}", ra, dec])
    catalogue.create_release("dr1")
    for schema in ("public", "dr1"):
        rows = fetch_rows(catalogue, f"SELECT name, status, counterpart FROM {schema}.counterparts")
        assert set(rows) == set(zip(names, names, ("b0", "source", None, None), strict=True))
