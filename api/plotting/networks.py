"""Report figures of the autoencoders: training losses, latent dimensions and fitted structure."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from oddsky.api.plotting.rankings import MAX_SAMPLED_POINTS, SAMPLE_CONDITION
from oddsky.api.plotting.style import (
    DATA_COLOUR,
    MUTED_COLOUR,
    OUTLIER_COLOUR,
    THRESHOLD_COLOUR,
    add_axes_grid,
    create_figure,
)
from oddsky.api.services.session import Session
from oddsky.detectors.base import Model
from oddsky.detectors.repository.runs import StoredRun
from oddsky.detectors.spectrum.vae import VaeModel

LOSS_PANELS_PER_ROW = 3
HISTOGRAM_BIN_COUNT = 40
LATENT_AXIS_LIMIT = 4  # in standard deviations of the prior
PRIOR_CURVE_POINT_COUNT = 200
TRAVERSAL_STEPS_SIGMA = (-2, -1, 0, 1, 2)  # in standard deviations of the sample

LATENTS_QUERY = "SELECT embedding FROM latents WHERE run_id = %s ORDER BY md5(name) LIMIT %s"
STRUCTURES_QUERY = f"""
    SELECT structures.* FROM structures JOIN scores USING (survey, name, run_id)
    WHERE run_id = %(run_id)s AND {SAMPLE_CONDITION}"""


@runtime_checkable
class TrainingHistory(Protocol):
    """The record of a network's training. Any model that holds one gets a figure of its losses.

    Attributes:
        terms: The names of the loss terms.
        training: `[epoch, term]` losses on the training set.
        validation: `[epoch, term]` losses on the validation set.
        best_epoch: The index of the epoch whose weights the model has.
    """

    terms: Sequence[str]
    training: NDArray[Any]
    validation: NDArray[Any]
    best_epoch: int


def plot_losses(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot each loss term of `run` by epoch, or return None if its model has no training history."""
    history = _find_training_history(run.load_model(catalogue.connection))
    if history is None:
        return None
    epochs = 1 + np.arange(len(history.training))
    with create_figure(height_inches=2.6) as figure:
        for term_index, axes in enumerate(add_axes_grid(figure, len(history.terms), LOSS_PANELS_PER_ROW)):
            axes.plot(epochs, history.training[:, term_index], label="training")
            axes.plot(epochs, history.validation[:, term_index], label="validation")
            axes.axvline(1 + history.best_epoch, color=THRESHOLD_COLOUR, linewidth=0.8, linestyle="--")
            axes.set(title=f"{run.detector}: {history.terms[term_index]}", xlabel="epoch")
        figure.axes[0].legend()
    return figure


def plot_latent_traversals(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot each latent dimension's distribution and decoded spectra, or return None unless `run` is a VAE."""
    model = run.load_model(catalogue.connection)
    if not isinstance(model, VaeModel):
        return None
    vectors = np.array(catalogue.sql(LATENTS_QUERY, [run.run_id, MAX_SAMPLED_POINTS])["embedding"])
    mean_vector = vectors.mean(axis=0)
    step_vectors = np.diag(vectors.std(axis=0))  # each row is one standard deviation along one dimension
    dimension_count = len(mean_vector)
    with create_figure(height_inches=1.5 * dimension_count) as figure:
        grid = figure.subplots(dimension_count, 2, width_ratios=[1, 5], sharex="col", squeeze=False)
        for dimension, (histogram_axes, spectra_axes) in enumerate(grid):
            _draw_latent_distribution(histogram_axes, vectors[:, dimension])
            histogram_axes.set_ylabel(f"latent {dimension + 1}")
            traversal = mean_vector + np.outer(TRAVERSAL_STEPS_SIGMA, step_vectors[dimension])
            fluxes = model.vae.decode(traversal.astype(np.float32))
            _draw_traversal_spectra(spectra_axes, model.rest_wavelength, fluxes)
        grid[-1, -1].set_xlabel("rest wavelength [Å]")
    return figure


def plot_structures(catalogue: Session, run: StoredRun) -> Figure | None:
    """Plot the residual statistics and fitted profiles of `run`, or return None if it has none."""
    table = catalogue.sql(STRUCTURES_QUERY, {"run_id": run.run_id})
    if not table:
        return None
    profile_parameters = {
        "log radius [arcsec]": np.log10(table["radius"].data),
        "axis ratio": table["axis_ratio"],
        "Sérsic index": table["sersic_index"],
    }
    panel_count = 1 + len(profile_parameters)
    with create_figure(height_inches=2.8) as figure:
        scatter_axes, *histogram_panels = add_axes_grid(figure, panel_count, panel_count)
        colours = np.where(table["is_two_sigma"], OUTLIER_COLOUR, MUTED_COLOUR)
        scatter_axes.scatter(table["residual_mad"], table["residual_skewness"], s=3, c=colours, linewidths=0)
        scatter_axes.set(
            title=run.detector, xlabel="residual's scatter / noise", ylabel="residual's skewness"
        )
        for axes, (label, values) in zip(histogram_panels, profile_parameters.items(), strict=True):
            axes.hist(values, HISTOGRAM_BIN_COUNT)
            axes.set_xlabel(label)
    return figure


def _find_training_history(component: object) -> TrainingHistory | None:
    """Return the first training history in a model or, recursively, in its dataclass fields."""
    if isinstance(component, TrainingHistory):
        return component
    if dataclasses.is_dataclass(component):
        for field in dataclasses.fields(component):
            value = getattr(component, field.name)
            # A nested model is another detector's, whose run has the figure. Model rejects isinstance().
            if Model in type(value).__mro__:
                continue
            history = _find_training_history(value)
            if history is not None:
                return history
    return None


def _draw_latent_distribution(axes: Axes, values: NDArray[Any]) -> None:
    """Draw the density of `values` and the standard normal prior."""
    limits = (-LATENT_AXIS_LIMIT, LATENT_AXIS_LIMIT)
    bins_per_unit = HISTOGRAM_BIN_COUNT / (2 * LATENT_AXIS_LIMIT)
    # Unlike density=True, these weights count the values outside the limits in the total.
    weights = np.full(len(values), bins_per_unit / len(values))
    axes.hist(values, HISTOGRAM_BIN_COUNT, range=limits, weights=weights)
    x = np.linspace(*limits, PRIOR_CURVE_POINT_COUNT)
    axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), color=DATA_COLOUR, linewidth=0.8)


def _draw_traversal_spectra(axes: Axes, rest_wavelength: NDArray[Any], fluxes: NDArray[Any]) -> None:
    colours = colormaps["coolwarm"](np.linspace(0, 1, len(fluxes)))
    for flux, colour in zip(fluxes, colours, strict=True):
        axes.plot(rest_wavelength, flux, color=colour, linewidth=0.6)
    axes.set_yscale("asinh")
    axes.set_yticks([0, 1, 3], ["0", "1", "3"])
    axes.minorticks_off()
