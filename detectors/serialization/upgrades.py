"""Conversion of model files from earlier format versions, as they load.

To rename a tag, a field or a constant, or to add or remove a field or a constant, append a step to UPGRADES.
That increments FORMAT_VERSION. Existing steps and tables describe files that exist, so they never change.
"""

from collections.abc import Callable, Mapping
from typing import Any

Node = dict[str, Any]
"""A `storable` as JSON: its `tag`, `fields` and `constants`."""
Upgrade = Callable[[Node], Node]
"""Converts one node to the next format version. The nodes in its fields are converted already."""

# Format 0 has no version number, identifies a class by its Python name, and records no constants.
FORMAT_0_TAGS = {
    "BandChoice": "band_selection",
    "Calibration": "quantile_calibration",
    "Colours": "colour_features",
    "Components": "weighted_pca",
    "Crowd": "knn_index",
    "Dca": "dca_network",
    "DcaModel": "image_dca_model",
    "DcaSettings": "dca_settings",
    "DisturbanceModel": "image_residual_model",
    "Forest": "random_forest",
    "ForestModel": "urf_model",
    "ForestSettings": "forest_settings",
    "Framing": "stamp_config",
    "Growth": "tree_parameters",
    "Highest": "max_score_calibrator",
    "History": "training_history",
    "ImageScreen": "image_screen",
    "Isolation": "knn_distance",
    "IsolationModel": "photometry_isolation_model",
    "LocalOutlierFactor": "local_outlier_factor",
    "LofModel": "spectrum_lof_model",
    "LogGrid": "log_wavelength_grid",
    "NeighbouringColours": "adjacent_colour_features",
    "Ordinary": "reference_population",
    "Perceptron": "multilayer_perceptron",
    "PhotometryScreen": "photometry_screen",
    "ProfileFit": "profile_fitter",
    "ResidualModel": "spectrum_residual_model",
    "RestFrameFlux": "rest_frame_features",
    "RestLimits": "rest_frame_limits",
    "Schedule": "training_schedule",
    "SpectrumFit": "spectrum_pca_model",
    "SpectrumScreen": "spectrum_screen",
    "Templates": "redshift_templates",
    "Trees": "decision_trees",
    "Vae": "vae_network",
    "VaeInput": "vae_input",
    "VaeModel": "spectrum_vae_model",
    "VaeSettings": "vae_settings",
}
FORMAT_0_SKY_LINES = [
    5577.3, 5890.0, 5895.9, 6300.3, 6363.8, 6864.0, 6923.2, 7240.2, 7276.4, 7316.3, 7340.9, 7369.2, 7401.9,
    7524.1, 7571.7, 7713.0, 7750.7, 7794.1, 7821.5, 7853.2, 7913.7, 7964.6, 7993.3, 8025.7, 8280.3, 8299.0,
    8344.6, 8382.4, 8399.2, 8415.2, 8430.2, 8452.2, 8465.2, 8493.4, 8504.6, 8761.3, 8767.9, 8778.3, 8791.2,
    8827.1, 8836.4, 8849.8, 8867.6, 8885.8, 8903.1, 8919.6, 8943.4, 8958.1, 8988.4, 9001.3,
]  # fmt: skip
FORMAT_0_CONSTANTS: dict[str, dict[str, Any]] = {
    "colour_features": {"max_ratio": 1000000.0},
    "dca_network": {
        "model_error": 0.05,
        "softening": 0.1,
        "max_offset": 4.0,
        "min_radius": 0.1,
        "max_ellipticity": 0.85,
        "bulge_radius_range": [0.03, 1.0],
        "sersic_index_range": [0.5, 8.0],
        "moffat_beta_range": [1.5, 50.0],
        "mixture_node_count": 13,
        "gaussian_counts": [6, 4, 3],
    },
    "decision_trees": {"synthetic_leaf": -1},
    "image_residual_model": {
        "wide_filter_scale": 2.0,
        "max_neighbours": 8,
        "same_object_pixels": 1.5,
        "pair_scoring": [1.3, 2.5, 0.4],
        "model_errors": [0.06, 0.2],
        "scene_gaussians": [[0.7, 0.0], [1.0, 0.35], [1.0, 1.0], [2.3, 2.3], [6.0, 6.0], [18.0, 12.0]],
    },
    "knn_distance": {"neighbour_fraction": 0.01, "min_neighbours": 5},
    "knn_index": {"min_distance": 0.0001},
    "log_wavelength_grid": {"log_step": 0.0003, "noisy_end_factor": 3.0},
    "max_score_calibrator": {"min_spread": 0.2},
    "quantile_calibration": {"upper_sigma": 1.645},
    "redshift_templates": {
        "emission_quantiles": [[0, 0.3], [0.4, 0.8], [0.9, 1]],
        "high_pass_pixels": 121,
        "match_offsets": [3, 12],
        "redshift_range": [-0.002, 1.5],
    },
    "reference_population": {
        "noise_levels": [1, 1, 4, 4, 0],
        "clip_sigmas": 4.0,
        "continuum_band_count": 10,
        "flux_softening": 0.15,
        "width_softening": 4.0,
        "line_windows": [[3680, 3775], [4740, 5100], [6240, 6900]],
        "index_bands": [[3850, 3950], [4000, 4100], [4041.6, 4079.75], [4083.5, 4122.25], [4128.5, 4161.0]],
    },
    "rest_frame_features": {"end_widths": [50.0, 250.0], "max_flux": 100000.0, "max_snr": 10000.0},
    "spectrum_pca_model": {
        "filter_widths": [3, 7, 17, 45, 121, 301],
        "flank_ratio": 2,
        "pixel_error": 0.05,
        "line_error": 0.1,
        "continuum_pixels": 61,
        "line_wavelengths": [3727.4, 4861.3, 5006.8, 6300.3, 6562.8, 6583.4, 6716.4, 6730.8],
    },
    "spectrum_screen": {"sky_lines": FORMAT_0_SKY_LINES},
    "stamp_config": {
        "default_fwhm_pixels": 3.3,
        "default_beta": 3.0,
        "max_snr": 100000.0,
        "max_weight": 100.0,
        "spill_fraction": 0.07,
    },
    "vae_input": {"calibration_error": 0.03},
}
FORMAT_0_RENAMED_FIELDS = {
    "image_dca_model": {"crowd": "reference_index"},
    "image_residual_model": {"highest": "calibrator", "overall": "final_calibration"},
    "local_outlier_factor": {"crowd": "index", "reach": "k_distances"},
    "log_wavelength_grid": {
        "first": "first_step",
        "pixels": "pixel_count",
        "core": "core_range",
        "used": "used_range",
    },
    "max_score_calibrator": {"each": "per_statistic", "highest": "maximum"},
    "spectrum_residual_model": {"ordinary": "reference", "highest": "calibrator"},
}
FORMAT_0_MISSING_FIELDS: dict[str, dict[str, Any]] = {
    "spectrum_residual_model": {"rest_range": None, "dropped_statistics": []},
}


def rename_fields(new_names: Mapping[str, Mapping[str, str]]) -> Upgrade:
    """Return a step for UPGRADES that renames fields.

    Args:
        new_names: For each tag, the new name of each renamed field: `{"knn_index": {"count": "k"}}`.
    """

    def rename_node_fields(node: Node) -> Node:
        names = new_names.get(node["tag"], {})
        return node | {"fields": {names.get(name, name): value for name, value in node["fields"].items()}}

    return rename_node_fields


def _convert_format_0(node: Node) -> Node:
    if (tag := FORMAT_0_TAGS.get(node["class"])) is None:
        raise ValueError(f"the class {node['class']!r} is not a storable type")
    fields = node["fields"] | FORMAT_0_MISSING_FIELDS.get(tag, {})
    converted = {"tag": tag, "fields": fields, "constants": FORMAT_0_CONSTANTS.get(tag, {})}
    return rename_fields(FORMAT_0_RENAMED_FIELDS)(converted)


UPGRADES: list[Upgrade] = [_convert_format_0]
"""The step at index i converts format i to format i + 1."""
FORMAT_VERSION = len(UPGRADES)


def upgrade_document(document: Any) -> Any:
    """Return the root node of a model file, in the current format.

    Args:
        document: The file's parsed JSON.

    Raises:
        ValueError: If its format version is invalid, or newer than FORMAT_VERSION.
    """
    version = document.get("format", 0)
    if type(version) is not int or version < 0:
        raise ValueError(f"expected a non-negative integer as the format version, got {version!r}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this version of oddsky reads up to {FORMAT_VERSION}. "
            "Upgrade oddsky"
        )
    root = document["root"] if version else document
    for upgrade in UPGRADES[version:]:
        root = _apply_upgrade(upgrade, root)
    return root


def _apply_upgrade(upgrade: Upgrade, node: Any) -> Any:
    if isinstance(node, list):
        return [_apply_upgrade(upgrade, item) for item in node]
    if not isinstance(node, dict) or "array" in node:
        return node
    fields = {name: _apply_upgrade(upgrade, value) for name, value in node["fields"].items()}
    return upgrade(node | {"fields": fields})
