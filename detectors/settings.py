"""A detector's settings, and a user's changes to them."""

from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any, cast

from oddsky.detectors.base import Choices, Detector


def get_settings(detector: Detector) -> dict[str, Any]:
    """Return all settings of `detector` as nested dicts, as they are stored in `runs.settings`."""
    return asdict(cast(Any, detector))


def apply_settings(detector: Detector, changes: Mapping[str, object]) -> Detector:
    """Return a copy of a detector with changed settings.

    Args:
        detector: The original detector.
        changes: New values, or their text, by name. Names that are not in `detector.choices` are ignored.

    Raises:
        ValueError: If a value is invalid.
    """
    values = {}
    for name in changes.keys() & detector.choices.keys():
        text, choices = str(changes[name]), detector.choices[name]
        value = int(text) if text.isdecimal() else text
        if type(value) is not type(choices[0]) or value not in choices:
            raise ValueError(
                f"{detector.name}'s {name} cannot be {text!r}. Choose from: {_format_choices(choices)}."
            )
        values[name] = value
    return cast(Detector, _replace_nested_fields(detector, values))


def extract_user_settings(settings: Mapping[str, Any], detector: Detector) -> dict[str, object]:
    """Return the values of the settings that a user may change, in the format of `apply_settings`.

    Args:
        settings: Nested settings, from `get_settings` or `runs.settings`.
        detector: The detector whose `choices` name the settings to extract.
    """
    user_settings: dict[str, object] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            user_settings |= extract_user_settings(value, detector)
        elif name in detector.choices and value is not None:
            user_settings[name] = round(value) if isinstance(value, float) else value
    return user_settings


def _format_choices(choices: Choices) -> str:
    if isinstance(choices, range):
        return f"{choices[0]} to {choices[-1]}"
    return ", ".join(map(str, choices))


def _replace_nested_fields(settings: Any, values: Mapping[str, object]) -> Any:
    """Replace fields by name, at any depth of nested dataclasses."""
    if not is_dataclass(settings) or isinstance(settings, type):
        return settings
    new_fields = {
        field.name: values.get(field.name, _replace_nested_fields(getattr(settings, field.name), values))
        for field in fields(settings)
    }
    return replace(settings, **new_fields)
