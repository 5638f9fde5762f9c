"""A galaxy's structural parameters in sky coordinates, and their embedding."""

import numpy as np

from oddsky.schema.records import Doubles, Floats


def convert_to_sky_units(parameters: dict[str, Floats], to_sky: Doubles) -> dict[str, Doubles]:
    """Transform fitted ellipses through any rotation, reflection or stretch of the pixels.

    Args:
        parameters: The network's `e1`, `e2`, `radius` in pixels and `index`, and for two components
            `bulge_fraction` and `bulge_radius`.
        to_sky: Each stamp's matrix that converts an (x, y) offset to (east, north) in arcseconds.

    Returns:
        `radius` (semi-major, in arcseconds), `axis_ratio`, `position_angle` (in degrees east of north) and
        `sersic_index`, and for two components `bulge_fraction` and `bulge_radius`.
    """
    e1, e2 = parameters["e1"].astype(float), parameters["e2"].astype(float)
    ellipses = np.array([[1 + e1, e2], [e2, 1 - e1]]) / (1 + np.hypot(e1, e2))
    # A network with damaged weights can give NaN, on which the SVD raises an exception.
    directions, lengths, _ = np.linalg.svd(to_sky @ np.nan_to_num(ellipses).transpose(2, 0, 1))
    major, minor = lengths.T
    structure = {
        "radius": parameters["radius"] * major,
        "axis_ratio": minor / major,
        "position_angle": np.degrees(np.arctan2(directions[:, 0, 0], directions[:, 1, 0])) % 180,
        "sersic_index": parameters["index"].astype(float),
    }
    if "bulge_fraction" in parameters:
        structure["bulge_fraction"] = parameters["bulge_fraction"].astype(float)
        structure["bulge_radius"] = parameters["bulge_radius"] * major
    return structure


def compute_structure_embedding(structure: dict[str, Doubles]) -> Floats:
    """Map `structure`, a result of `convert_to_sky_units`, to vectors that are close for similar galaxies.

    Sizes and the index become logs, and the axis ratio and the angle become two ellipticity components.
    """
    ellipticity = (1 - structure["axis_ratio"]) / (1 + structure["axis_ratio"])
    double_angle = np.radians(2 * structure["position_angle"])
    columns = [
        np.log10(structure["radius"]),
        ellipticity * np.cos(double_angle),
        ellipticity * np.sin(double_angle),
        np.log10(structure["sersic_index"]),
    ]
    if "bulge_fraction" in structure:
        columns += [structure["bulge_fraction"], np.log10(structure["bulge_radius"])]
    return np.column_stack(columns).astype(np.float32)
