"""Reconstruction of sources and decoding of latent vectors."""

from dataclasses import dataclass

import numpy as np
import pytest

from oddsky.api.services.reconstruction import list_reconstructing_detectors
from oddsky.detectors.base import Detector, Model, Scores
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.serialization import model_file
from oddsky.schema.exceptions import InvalidInputError
from tests.helpers import fetch_rows


def test_decoded_embedding_equals_reconstruction(trained_catalogue):
    [(name, z, embedding)] = trained_catalogue.sql(
        "SELECT name, z, embedding FROM latents NATURAL JOIN sources WHERE space = 'spectrum_vae' LIMIT 1"
    )
    decoded = trained_catalogue.decode(embedding)
    reconstruction = trained_catalogue.reconstruct(name, detector="spectrum_vae")
    expected = np.interp(reconstruction["wavelength"] / (1 + z), decoded["rest_wavelength"], decoded["flux"])
    ratio = reconstruction["model"].data / expected
    assert np.nanstd(ratio) < 1e-3 * np.nanmean(ratio)
    normalized_residuals = reconstruction["residual"].data / reconstruction["error"].data
    assert np.nanstd(normalized_residuals) == pytest.approx(1, abs=0.15)
    assert trained_catalogue.decode(np.zeros((4, 6)))["flux"].shape == (1000, 4)
    with pytest.raises(InvalidInputError, match=r"6 finite numbers, got the shape \(2,\)"):
        trained_catalogue.decode([1, 2])


@pytest.mark.parametrize("detector", ["image_dca", "image_residual"])
def test_stamp_is_reconstructed_in_cutout_flux_unit(trained_catalogue, detector):
    rows = fetch_rows(
        trained_catalogue, "SELECT name FROM scores WHERE detector = %s ORDER BY name LIMIT 9", detector
    )
    scatters = [
        np.std(trained_catalogue.reconstruct(name, detector=detector)["residual"].data) for (name,) in rows
    ]
    assert np.median(scatters) == pytest.approx(2.3e-12, rel=0.25, abs=0)


def test_reconstructing_detectors_are_identified_by_protocol():
    expected = ["spectrum_residual", "spectrum_vae", "image_residual", "image_dca"]
    assert list_reconstructing_detectors() == expected


def test_new_detector_needs_only_registration_to_reconstruct(ranked_catalogue, monkeypatch):
    monkeypatch.setattr(model_file, "TYPES_BY_TAG", dict(model_file.TYPES_BY_TAG))

    @model_file.storable("constant_model")
    class ConstantModel(Model):
        flux: float

        def score(self, batch):
            return Scores(np.array([source.snr for source in batch]), ["high S/N" for _ in batch])

        def get_rejection_reason(self, source):
            return None

        def reconstruct(self, source):
            return np.full(len(source.spectrum.flux), self.flux)

    @dataclass(frozen=True)
    class ConstantDetector(Detector):
        name = "spectrum_constant"
        modality = "spectrum"

        @classmethod
        def from_preset(cls, preset):
            return cls()

        def fit(self, dataset, *, seed) -> ConstantModel:
            return ConstantModel(7.0)

    monkeypatch.setitem(DETECTORS, ConstantDetector.name, ConstantDetector)
    ranked_catalogue.detect("spectrum_constant")
    reconstruction = ranked_catalogue.reconstruct("SIM_Y1_001_001")
    assert reconstruction.meta["detector"] == "spectrum_constant"
    assert set(reconstruction["model"]) == {7.0}
