"""A damaged model file is rejected as it loads, or else it can be applied without an exception."""

from dataclasses import replace

import numpy as np
import pytest

from oddsky.detectors.algorithms.networks import dca
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.preprocessing.cutouts import SIDES, StampConfig
from oddsky.detectors.registry import DETECTORS, SCREENS
from oddsky.detectors.repository.sources import read_sources
from oddsky.detectors.screening.image import ImageScreen
from oddsky.detectors.serialization import model_file
from tests.detectors.serialization.model_files import pack_model, read_model_files, unpack_model, walk_nodes

MODALITY_BY_MODEL = {name: detector.modality for name, detector in DETECTORS.items()} | {
    f"{modality}_screen": modality for modality in SCREENS
}
SCREEN_FILE = model_file.to_bytes(ImageScreen(StampConfig(32)))


def generate_array_mutations(array, rng):
    yield from (array.take(range(length - 1), axis) for axis, length in enumerate(array.shape))
    yield from (array.take([], axis) for axis in range(array.ndim))
    yield from (np.concatenate([array, array[:1]]), array[None], array[0, ...], np.zeros(array.shape, "U1"))
    if array.dtype.names:
        yield array.astype([(name, np.int64 if name != "threshold" else float) for name in array.dtype.names])
        for name in array.dtype.names:
            mutant = array.copy()
            mutant[name][0] = 2**31
            yield mutant
        return
    yield from (array.astype(dtype) for dtype in (np.float16, np.uint8, array.dtype.newbyteorder()))
    for value in (np.nan, np.inf, 0, -1e30) if array.dtype.kind == "f" else (-2, 0, 2**31 - 1):
        mutant = array.copy()
        mutant.flat[rng.integers(array.size)] = value
        yield mutant


def generate_node_mutations(node):
    yield from (None, "text", [], 1)
    if isinstance(node, bool):
        yield not node
    elif isinstance(node, int | float):
        yield from (0, -1, 0.5, node + 1, 10**12, 10**400, np.nan)
    elif isinstance(node, list):
        yield from (node[:-1], node[::-1], node + node[-1:])
    elif isinstance(node, dict):
        screen_document, _ = unpack_model(SCREEN_FILE)
        yield screen_document["root"]


def generate_damaged_files(content, rng):
    """Yield the path of each node of a model, and the file with each mutation of that node."""
    document, arrays = unpack_model(content)
    for path, container, key in walk_nodes(document["root"]):
        if path.startswith("model.autoencoder."):  # spectrum_lof's copy of the model of spectrum_vae
            continue
        node = container[key]
        if isinstance(node, dict) and "array" in node:
            for mutant in generate_array_mutations(arrays[node["array"]], rng):
                yield path, pack_model(document, arrays | {node["array"]: mutant})
        for mutant in generate_node_mutations(node):
            container[key] = mutant
            yield path, pack_model(document, arrays)
        container[key] = node


def apply_model(model, sources):
    if hasattr(model, "inspect"):
        assert set(model.inspect(Dataset.from_sources(sources)).flags) <= set(range(len(sources)))
        return
    assert len(model.score(sources).reason) == len(sources)
    assert all(isinstance(name, str) for name, _ in model.importances)
    if hasattr(model, "reconstruct") and not model.get_rejection_reason(sources[0]):
        model.reconstruct(sources[0])


@pytest.fixture
def cached_predictors(monkeypatch):
    """Compile the image network once for each architecture, since that takes seconds."""
    predictors, build_predictor = {}, dca.DcaPredictor

    def get_predictor(network):
        weight_shapes = [array.shape for array in network.weights]
        key = (replace(network.settings, schedule=None), network.side, *weight_shapes)
        if key not in predictors:
            predictors[key] = build_predictor(network)
        return predictors[key]

    monkeypatch.setattr(dca, "DcaPredictor", get_predictor)


@pytest.mark.usefixtures("cached_predictors")
@pytest.mark.parametrize("name", sorted(MODALITY_BY_MODEL.keys() - {"photometry_screen"}))  # it has no fields
def test_mutated_model_is_rejected_or_runs_without_error(trained_catalogue, name):
    survey = "gama" if MODALITY_BY_MODEL[name] == "spectrum" else "kids"
    query = "SELECT name FROM outliers WHERE (survey, modality) = (%s, %s) ORDER BY rank LIMIT 2"
    names = trained_catalogue.sql(query, [survey, MODALITY_BY_MODEL[name]])["name"].tolist()
    sources = read_sources(trained_catalogue.connection, survey, MODALITY_BY_MODEL[name], names)
    if sources[1].image:  # so that the model's default PSF is used
        sources[1] = replace(sources[1], image=replace(sources[1].image, psf_fwhm=None))
    rejections = []
    with np.errstate(all="ignore"):  # wrong values of the right shape may overflow
        for path, content in generate_damaged_files(
            read_model_files(trained_catalogue)[name], np.random.default_rng(0)
        ):
            try:
                model = model_file.from_bytes(content)
            except ValueError as error:
                rejections.append((path, str(error)))
            else:
                apply_model(model, sources)
    assert rejections
    # An error names the node, a descendant, or an ancestor whose other fields are inconsistent with it.
    for path, message in rejections:
        assert path in message or path.startswith(message.partition(": ")[0]), message


def test_shape_error_names_field_and_both_shapes(trained_catalogue):
    document, arrays = unpack_model(read_model_files(trained_catalogue)["photometry_isolation"])
    entry = document["root"]["fields"]["isolation"]["fields"]["steps"]["array"]
    with pytest.raises(ValueError, match=r"model.isolation.steps: expected length 4 .* shape \(3,\)"):
        model_file.from_bytes(pack_model(document, arrays | {entry: arrays[entry][:3]}))


@pytest.mark.parametrize(
    "document",
    [7, [], {}, {"format": "1"}, {"format": 1}, {"format": 1, "root": 7}, {"class": "Framing", "fields": []}],
)
def test_malformed_document_is_rejected(document):
    with pytest.raises(ValueError, match=r"not a model|format version"):
        model_file.from_bytes(pack_model(document, {}))


def test_model_component_is_rejected_as_root():
    with pytest.raises(ValueError, match="not a model or a screen"):
        model_file.from_bytes(model_file.to_bytes(StampConfig(32)))


def test_truncated_or_corrupted_archive_is_rejected_or_unchanged():
    expected, outcomes = model_file.from_bytes(SCREEN_FILE), set()
    for index, byte in enumerate(SCREEN_FILE):
        truncated = SCREEN_FILE[:index]
        corrupted = truncated + bytes([byte ^ 1]) + SCREEN_FILE[index + 1 :]
        for content in (truncated, corrupted):
            try:
                outcomes.add(model_file.from_bytes(content))
            except ValueError:
                outcomes.add(None)
    assert outcomes == {expected, None}


@pytest.mark.parametrize(("preset", "profile"), [("default", "exponential"), ("paper", "bulge_disk")])
def test_expected_weight_shapes_match_keras_for_every_stamp_size(preset, profile):
    settings = replace(DETECTORS["image_dca"].from_preset(preset).network, profile=profile)
    for side in SIDES:
        encoder = dca.DcaNetwork(settings, side, np.random.default_rng(0)).encoder
        assert settings.compute_weight_shapes(side) == [weights.shape for weights in encoder.get_weights()]
