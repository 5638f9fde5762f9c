"""The figure that `oddsky show` draws."""

import numpy as np
import pytest
from matplotlib.image import imread

from oddsky.api import OddskyError
from oddsky.schema.records import Photometry, Source
from tests.helpers import fetch_value, insert_sources, run_oddsky

UNSAFE_NAME = r"../<script>$\x$"  # a path, HTML and invalid mathtext


def test_show_draws_spectrum_counterpart_stamp_and_both_models(trained_catalogue):
    name = fetch_value(trained_catalogue, "SELECT name FROM outliers WHERE survey = 'gama' AND rank = 1")
    spectrum_axes, residual_axes, *stamp_panels, magnitude_axes = trained_catalogue.show(name).axes
    assert {"data", "model"} <= {line.get_label() for line in spectrum_axes.lines}
    assert "Hβ" in [text.get_text() for text in spectrum_axes.texts]
    assert residual_axes.get_ylabel() == "residual / error"
    pixels, model, residual = (axes.images[0].get_array() for axes in stamp_panels)
    np.testing.assert_allclose(pixels - model, residual, atol=1e-3)
    assert [label.get_text() for label in magnitude_axes.get_xticklabels()] == list("ugri")


def test_show_escapes_source_name_in_figure_and_file_name(catalogue, tmp_path, monkeypatch):
    photometry = Photometry(("g", "r"), np.float32([20, 19]))
    insert_sources(catalogue, "mine", [Source(UNSAFE_NAME, photometry=photometry)])
    monkeypatch.chdir(tmp_path)
    file_name = run_oddsky("show", UNSAFE_NAME, on=catalogue).stdout.strip()
    assert [path.name for path in tmp_path.iterdir()] == [file_name]
    assert imread(file_name).std() > 0
    with pytest.raises(OddskyError, match="suffix"):
        catalogue.show(UNSAFE_NAME, path="figure.docx")
