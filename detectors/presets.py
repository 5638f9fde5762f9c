"""Preset names. A preset with changed settings is a separate preset, such as `default+rest_to=5000`."""

from collections.abc import Mapping
from typing import NamedTuple, cast, get_args

from oddsky.detectors.base import Detector, Preset
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.settings import apply_settings, extract_user_settings, get_settings
from oddsky.schema.exceptions import require_known


class ParsedPreset(NamedTuple):
    """The components of a preset name.

    Attributes:
        base_preset: The part before the first `+`.
        changes: The value of each changed setting.
    """

    base_preset: Preset
    changes: dict[str, object]


def parse_preset_name(preset_name: str) -> ParsedPreset:
    """Split `preset_name` into its base preset and its changed settings.

    Raises:
        InvalidInputError: If the base preset is unknown.
    """
    base_preset, *assignments = preset_name.split("+")
    require_known("preset", base_preset, get_args(Preset))
    changes: dict[str, object] = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        changes[name] = value
    return ParsedPreset(cast(Preset, base_preset), changes)


def build_preset_name(detector_name: str, base_preset: Preset, changes: Mapping[str, object]) -> str:
    """Return the canonical preset name of a detector's run.

    Args:
        detector_name: The detector.
        base_preset: The preset that is changed.
        changes: The user's settings. Only those that change the detector or a dependency enter the name.
    """
    effective_changes: dict[str, object] = {}
    for name in (detector_name, *DETECTORS[detector_name].dependencies):
        original = DETECTORS[name].from_preset(base_preset)
        original_values = _get_user_settings(original)
        for setting, value in _get_user_settings(apply_settings(original, changes)).items():
            if value != original_values.get(setting):
                effective_changes[setting] = value
    return "+".join([base_preset, *(f"{key}={value}" for key, value in sorted(effective_changes.items()))])


def create_detector(detector_name: str, preset_name: str) -> Detector:
    """Return the detector `detector_name` with the settings that `preset_name` specifies."""
    base_preset, changes = parse_preset_name(preset_name)
    return apply_settings(DETECTORS[detector_name].from_preset(base_preset), changes)


def _get_user_settings(detector: Detector) -> dict[str, object]:
    return extract_user_settings(get_settings(detector), detector)
