"""The detector interface: `detector.fit(dataset)` returns a model, and `model.score(batch)` its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar, get_type_hints, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.dataset import Batch, Dataset, RejectionCheck
from oddsky.detectors.parallel import map_blocks
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Floats, Source

Preset = Literal["default", "paper"]
Choices = Sequence[int] | Sequence[str]
"""The valid values of a setting."""
Reconstruction_co = TypeVar("Reconstruction_co", covariant=True)


@dataclass(frozen=True)
class Scores:
    """A model's output for each source of a batch.

    Attributes:
        score: The anomaly score. High is anomalous, and NaN means that the source cannot be ranked.
        reason: The explanation of the score, or of its absence.
        embedding: `[source, dimension]` latent vectors, if the model has any.
        measures: Further measurements to store, by name.
    """

    score: Doubles
    reason: list[str]
    embedding: Floats | None = None
    measures: Mapping[str, Doubles] = field(default_factory=dict)

    @classmethod
    def score_in_blocks(cls, batch: Batch, score_batch: Callable[[Batch], Self], block_size: int) -> Self:
        """Score a batch in parallel blocks, and concatenate the results.

        Args:
            batch: At least one source.
            score_batch: Scores one block.
            block_size: The number of sources in a block.
        """
        blocks = map_blocks(lambda block: score_batch(batch[block]), len(batch), size=block_size)
        embeddings = [block.embedding for block in blocks if block.embedding is not None]
        return cls(
            np.concatenate([block.score for block in blocks]),
            [reason for block in blocks for reason in block.reason],
            np.concatenate(embeddings) if embeddings else None,
            {name: np.concatenate([block.measures[name] for block in blocks]) for name in blocks[0].measures},
        )

    @classmethod
    def score_usable_sources(
        cls, batch: Batch, get_rejection_reason: RejectionCheck, score_batch: Callable[[Batch], Self]
    ) -> Self:
        """Score the sources that are not rejected.

        Args:
            batch: The sources.
            get_rejection_reason: Returns why a source is unusable, or None.
            score_batch: Scores the usable sources. It is not called if there are none.

        Returns:
            A row for each source of `batch`. A rejected source has NaN values and its rejection reason.
        """
        rejection_reasons = [get_rejection_reason(source) for source in batch]
        usable_indices = np.flatnonzero([reason is None for reason in rejection_reasons])
        if not len(usable_indices):
            return cls(np.full(len(batch), np.nan), [str(reason) for reason in rejection_reasons])
        usable_scores = score_batch([batch[index] for index in usable_indices.tolist()])
        usable_reasons = iter(usable_scores.reason)

        def expand_to_batch(values: NDArray[Any]) -> NDArray[Any]:
            expanded = np.full((len(batch), *values.shape[1:]), np.nan, values.dtype)
            expanded[usable_indices] = values
            return expanded

        return cls(
            expand_to_batch(usable_scores.score),
            [reason or next(usable_reasons) for reason in rejection_reasons],
            None if usable_scores.embedding is None else expand_to_batch(usable_scores.embedding),
            {name: expand_to_batch(values) for name, values in usable_scores.measures.items()},
        )


@runtime_checkable
class Model(Protocol):
    """A fitted detector: a `storable` of arrays that can score any source of its modality."""

    @property
    def importances(self) -> Sequence[tuple[str, float]]:
        """Each feature's name and fraction of the total importance; empty if the model has none."""
        return ()

    def accepts_modality(self, modality: Modality, /) -> bool:
        """Return whether the model can score `modality`, given that a detector of it has this model class.

        Only a class that serves detectors of several modalities needs to override this.
        """
        return True

    def score(self, batch: Batch, /) -> Scores:
        """Score each source of `batch`, independently of the other sources."""


@runtime_checkable
class ReconstructingModel(Protocol[Reconstruction_co]):
    """A model that predicts a source's pixels. `reconstruct`, plots and the web pages use any such model.

    A model of spectra returns a `SpectrumReconstruction`, and a model of images an `ImageReconstruction`.
    """

    def get_rejection_reason(self, source: Source, /) -> str | None:
        """Return why `source` cannot be reconstructed, or None if it can."""

    def reconstruct(self, source: Source, /) -> Reconstruction_co:
        """Return the model's prediction for `source`, in the flux unit of its data."""


class StampMetadata(Protocol):
    """The normalisation and orientation of reconstructed stamps. Each array has one row per stamp."""

    @property
    def sky(self) -> Doubles:
        """The background level, in the cutout's flux unit."""

    @property
    def noise(self) -> Doubles:
        """The standard deviation of the background, in the cutout's flux unit."""

    @property
    def to_sky(self) -> Doubles:
        """The matrix from an (x, y) offset in pixels to an (east, north) offset in arcsec."""


SpectrumReconstruction = Doubles
"""The model flux at each pixel of the spectrum; NaN outside the fitted range."""
ImageReconstruction = tuple[Doubles, Doubles, StampMetadata]
"""The `[y, x]` stamp that was fitted, its `[y, x]` model, and its metadata."""


class Detector(Protocol):
    """A frozen dataclass of settings that fits a model. Its fields are stored as `runs.settings`.

    Attributes:
        name: The name by which users select it.
        modality: The type of data that it scores.
        is_in_paper_preset: If False, the preset `paper` runs it only when it is named.
        uses_neighbours: Whether its sources are loaded with `Source.neighbours`.
        dependencies: The names of the detectors whose models it receives in `Dataset.models`.
        choices: The valid values of each setting that a user may change.
    """

    name: ClassVar[str]
    modality: ClassVar[Modality]
    is_in_paper_preset: ClassVar[bool] = True
    uses_neighbours: ClassVar[bool] = False
    dependencies: ClassVar[tuple[str, ...]] = ()
    choices: ClassVar[Mapping[str, Choices]] = {}

    @classmethod
    def from_preset(cls, preset: Preset, /) -> Self:
        """Return the detector with the settings of `preset`."""

    def fit(self, dataset: Dataset, /, *, seed: int) -> Model:
        """Fit a model. An implementation's return annotation must be the model's concrete class.

        Args:
            dataset: The training sample.
            seed: The random seed. The same sample and seed give the same model.

        Raises:
            TooFewSourcesError: If too few sources are usable.
        """


def get_model_class(detector: type[Detector]) -> type:
    """Return the class of the models that `detector` fits, without fitting or loading one."""
    model_class: type = get_type_hints(detector.fit)["return"]
    return model_class
