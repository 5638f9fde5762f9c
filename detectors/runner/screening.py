"""The screening step of a run. A stored result is reused while the data and the code are unchanged."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from oddsky import detectors, schema
from oddsky.detectors.base import Preset
from oddsky.detectors.dataset import ProgressTracker
from oddsky.detectors.flags import Flags
from oddsky.detectors.registry import SCREENS
from oddsky.detectors.repository.flags import fetch_screen_flags, fetch_user_flags, merge_flags
from oddsky.detectors.repository.inputs import Inputs, read_inputs
from oddsky.detectors.repository.samples import ALL_SOURCES
from oddsky.detectors.repository.screenings import (
    ScreeningKey,
    has_screening,
    load_latest_screen,
    replace_screening,
)
from oddsky.detectors.screening.image import FLAGS_AFFECTING_PHOTOMETRY
from oddsky.schema.checksums import compute_checksum
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality


@cache
def compute_code_digest() -> str:
    """Return a digest of the screening code, so that any change, committed or not, repeats the screening."""
    paths = (
        path for package in (detectors, schema) for path in sorted(Path(*package.__path__).rglob("*.py"))
    )
    return compute_checksum((path.name, path.read_text("utf-8")) for path in paths).hex()


@dataclass(frozen=True)
class SurveyScreener:
    """Screens a survey for a run.

    Attributes:
        reader: The connection that holds the run's snapshot.
        writer: The connection that stores a new screening.
        survey: The survey's name.
        track: Reports progress.
        reuse_screen: Whether a stored screen is applied to changed data without retraining.
    """

    reader: Connection
    writer: Connection
    survey: str
    track: ProgressTracker
    reuse_screen: bool = False

    def collect_flags(self, modality: Modality, preset: Preset, inputs: Inputs) -> Flags:
        """Return the flags that apply to a run, after screening the survey if necessary.

        Args:
            modality: The run's modality.
            preset: The run's base preset. With `paper`, only the users' flags apply.
            inputs: The survey's sources of `modality`.
        """
        user_flags = fetch_user_flags(self.reader, self.survey)
        if preset == "paper":
            return user_flags
        screen_flags = self._screen_modality(modality, inputs)
        image_flags = self._collect_image_flags_for_photometry() if modality == "photometry" else {}
        return merge_flags(screen_flags, image_flags, user_flags)

    def _collect_image_flags_for_photometry(self) -> Flags:
        image_inputs = read_inputs(self.reader, self.survey, "image", ALL_SOURCES, self.track)
        return {
            source_id: [flag for flag in flags if flag.excludes and flag.flag in FLAGS_AFFECTING_PHOTOMETRY]
            for source_id, flags in self._screen_modality("image", image_inputs).items()
        }

    def _screen_modality(self, modality: Modality, inputs: Inputs) -> Flags:
        sources = inputs.all_sources
        if not len(sources):
            return {}
        key = ScreeningKey(self.survey, modality, inputs.all_sources_digest, compute_code_digest())
        if has_screening(self.reader, key, allow_reused_screen=self.reuse_screen):
            return fetch_screen_flags(self.reader, self.survey, modality)
        stored_screen = load_latest_screen(self.reader, self.survey, modality) if self.reuse_screen else None
        screen = stored_screen or SCREENS[modality].train(sources)
        result = screen.inspect(sources)
        with self.writer.transaction():
            replace_screening(
                self.writer, key, screen, result, sources.keys, is_retrained=stored_screen is None
            )
            # The reader's snapshot predates the new flags.
            return fetch_screen_flags(self.writer, self.survey, modality)
