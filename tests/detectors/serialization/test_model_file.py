"""The model file format: round trips, upgrades of earlier versions, and safe loading."""

from dataclasses import fields

import numpy as np
import pytest

from oddsky.detectors.preprocessing.cutouts import StampConfig
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.runs import fetch_current_runs
from oddsky.detectors.repository.sources import read_sources
from oddsky.detectors.screening.image import ImageScreen
from oddsky.detectors.serialization import model_file, upgrades
from oddsky.detectors.serialization.upgrades import FORMAT_0_TAGS, FORMAT_VERSION
from tests.detectors.serialization.model_files import pack_model, read_model_files, unpack_model, walk_nodes

# Existing files use these names. Change an entry only together with a new step in upgrades.UPGRADES.
STORED_FIELDS = {
    "adjacent_colour_features": "bands",
    "band_selection": "bands cuts measured_share",
    "colour_features": "bands two_apertures cuts",
    "dca_network": "settings side weights history",
    "dca_settings": "schedule profile channels kernel pooling hidden noise_weighted",
    "decision_trees": "nodes roots leaf_of_node",
    "forest_settings": "growth divisor dimensions rarity most_sources",
    "image_dca_model": "fit reference_index spread",
    "image_residual_model": "framing calibrator closenesses final_calibration",
    "image_screen": "framing",
    "knn_distance": "references steps",
    "knn_index": "points count",
    "local_outlier_factor": "index k_distances density",
    "log_wavelength_grid": "first_step pixel_count core_range used_range",
    "max_score_calibrator": "per_statistic maximum",
    "multilayer_perceptron": "kernels biases shortcut",
    "photometry_isolation_model": "colours isolation calibration",
    "photometry_screen": "",
    "profile_fitter": "framing dca",
    "quantile_calibration": "knots median log_spread",
    "random_forest": "settings trees importances populations sample_size basis",
    "redshift_templates": "features",
    "reference_population": "fit templates by_continuum by_lines",
    "rest_frame_features": (
        "pixels rest_range follows_survey limits smoothing masked clip noisy_ends robust_ends "
        "least_coverage thesis_cuts"
    ),
    "rest_frame_limits": "rest_from rest_to",
    "spectrum_lof_model": "autoencoder lof",
    "spectrum_pca_model": "grid components floor inflation first_observed",
    "spectrum_residual_model": "reference calibrator rest_range dropped_statistics",
    "spectrum_screen": "grid fit templates sky_scatter",
    "spectrum_vae_model": "input vae",
    "stamp_config": "side zoom_out usual_psf",
    "training_history": "terms training validation best_epoch",
    "training_schedule": (
        "batch_size learning_rate epochs steps_per_epoch patience anneal validation_share most_examples"
    ),
    "tree_parameters": "snr_bins chunks_per_bin trees_per_chunk chunk_rows levels",
    "urf_model": "features forest spread",
    "vae_input": "features weighted",
    "vae_network": "components encoder decoder history",
    "vae_settings": "schedule hidden latents alpha mmd_lambda components",
    "weighted_pca": "mean axes",
}
SCREEN = ImageScreen(StampConfig(side=32, zoom_out=True, usual_psf=0.7))
FORMAT_0_SCREEN = {
    "class": "ImageScreen",
    "fields": {"framing": {"class": "Framing", "fields": {"side": 32, "zoom_out": True, "usual_psf": 0.7}}},
}


def test_reloaded_models_reproduce_stored_scores(trained_catalogue):
    runs = fetch_current_runs(trained_catalogue.connection, None)
    assert {run.detector for run in runs} == set(DETECTORS)
    for run in runs:
        stored = trained_catalogue.sql(
            """SELECT name, score FROM scores
               WHERE run_id = %s AND name NOT IN (SELECT name FROM flags) LIMIT 40""",
            [run.run_id],
        )
        assert len(stored) > 0
        model = model_file.from_bytes(model_file.to_bytes(run.load_model(trained_catalogue.connection)))
        sources = read_sources(
            trained_catalogue.connection, run.survey, run.modality, stored["name"].tolist()
        )
        np.testing.assert_allclose(model.score(sources).score, stored["score"], rtol=1e-3, atol=1e-3)


def test_tags_and_field_names_match_format_version():
    actual = {
        tag: " ".join(field.name for field in fields(stored_type.cls))
        for tag, stored_type in model_file.TYPES_BY_TAG.items()
    }
    assert (FORMAT_VERSION, actual) == (1, STORED_FIELDS)


def test_format_0_nodes_upgrade_to_current_tags_and_constants():
    for class_name in FORMAT_0_TAGS:
        node = upgrades.upgrade_document({"class": class_name, "fields": {}})
        assert node["constants"] == model_file.TYPES_BY_TAG[node["tag"]].constants


def test_format_0_file_loads():
    assert model_file.from_bytes(pack_model(FORMAT_0_SCREEN, {})) == SCREEN


def test_upgrade_step_renames_field_in_every_earlier_format(monkeypatch):
    current_document, _ = unpack_model(model_file.to_bytes(SCREEN))
    step = upgrades.rename_fields({"stamp_config": {"usual_psf": "default_fwhm"}})
    monkeypatch.setattr(upgrades, "UPGRADES", [*upgrades.UPGRADES, step])
    for document in (FORMAT_0_SCREEN, current_document):
        stamp_node = upgrades.upgrade_document(document)["fields"]["framing"]
        assert stamp_node["fields"] == {"side": 32, "zoom_out": True, "default_fwhm": 0.7}


def test_newer_format_is_rejected():
    with pytest.raises(ValueError, match=rf"format version {FORMAT_VERSION + 1}.*Upgrade oddsky"):
        model_file.from_bytes(pack_model({"format": FORMAT_VERSION + 1}, {}))


@pytest.mark.parametrize(("name", "value"), [("log_step", 2e-4), ("filter_widths", [3, 7, 17, 45, 121, 303])])
def test_model_with_different_constants_is_rejected(trained_catalogue, name, value):
    document, arrays = unpack_model(read_model_files(trained_catalogue)["spectrum_residual"])
    nodes = [container[key] for _, container, key in walk_nodes(document["root"])]
    [node] = [node for node in nodes if isinstance(node, dict) and name in node.get("constants", {})]
    node["constants"][name] = value
    with pytest.raises(ValueError, match=rf"model.reference.fit.* {name}=.*Run `oddsky detect`"):
        model_file.from_bytes(pack_model(document, arrays))


def test_duplicate_tag_is_rejected():
    with pytest.raises(TypeError, match="both have the tag 'knn_index'"):
        model_file.storable("knn_index")(type("Duplicate", (), {}))


def test_pickles_and_unregistered_classes_are_rejected():
    with pytest.raises(ValueError, match="allow_pickle"):
        model_file.from_bytes(pack_model({"array": "x"}, {"x": np.array([print], object)}))
    for document in ({"class": "Path", "fields": {}}, {"format": 1, "root": {"tag": "Path", "fields": {}}}):
        with pytest.raises(ValueError, match="'Path' is not a storable type"):
            model_file.from_bytes(pack_model(document, {}))
