"""Merges an incoming source's row with the stored row of the same name."""

from collections.abc import Sequence
from typing import Any

from oddsky.etl.coordinates import ARCSEC_PER_DEGREE
from oddsky.schema.enums import MODALITIES
from oddsky.schema.records import CATALOGUE_FIELDS, REDSHIFT_FIELDS

SourceRow = dict[str, Any]
"""A row of `store.source`: the catalogue fields, and a checksum for each modality."""

CHECKSUM_COLUMNS = tuple(f"{modality}_checksum" for modality in MODALITIES)
SAME_OBJECT_RADIUS_ARCSEC = 3.0  # wider than a fibre, so that a spectrum and its photometry match
PER_TABLE_FIELDS = ("ra", "dec", "snr")  # each table of magnitudes measures these independently


class ConflictError(ValueError):
    """The survey has this name with different content."""

    def __init__(self, name: str, difference: str, option: str = "--survey") -> None:
        super().__init__(
            f"the survey already has {name}, with {difference}. Use --replace to overwrite it, "
            f"or another {option} to keep both"
        )


class PositionConflictError(ValueError):
    """The survey has this name for an object at another position."""

    def __init__(self, name: str, separation_arcsec: float) -> None:
        if separation_arcsec >= ARCSEC_PER_DEGREE:
            distance = f"{separation_arcsec / ARCSEC_PER_DEGREE:.1f} degrees"
        else:
            distance = f"{separation_arcsec:.1f} arcsec"
        super().__init__(
            f"the survey already has {name}, at a position {distance} away, so this is another object. "
            "Use a unique name (--names-from-positions, for a table), or another --survey"
        )


def merge_rows(
    stored: SourceRow,
    incoming: SourceRow,
    *,
    replace: bool,
    conflicting_bands: Sequence[str] = (),
    has_different_bands: bool = False,
) -> SourceRow:
    """Return one row for two descriptions of the same object.

    A spectrum's file takes precedence for catalogue values, and other files fill the gaps. Among tables
    of magnitudes, the first gives the position. A spectroscopic redshift always overrides a photometric one.

    Args:
        stored: The stored row.
        incoming: The new row. Its photometry must already include the stored bands.
        replace: Whether `incoming` takes precedence in a conflict.
        conflicting_bands: The bands in which the two rows' magnitudes differ.
        has_different_bands: Whether the incoming table has other bands, and so independent astrometry.

    Raises:
        ConflictError: If the rows contradict each other and `replace` is false.
    """
    if conflicting_bands:
        conflict: str | None = f"another set of magnitudes in {', '.join(conflicting_bands)}"
    else:
        ignored_fields = PER_TABLE_FIELDS if has_different_bands and not replace else ()
        conflict = _describe_conflict(stored, incoming, ignored_fields)
    if conflict and not replace:
        raise ConflictError(incoming["name"], conflict)

    if incoming["spectrum_checksum"] or (conflict and not stored["spectrum_checksum"]):
        primary, fallback = incoming, stored
    else:
        primary, fallback = stored, incoming
    merged = {column: fallback[column] if value is None else value for column, value in primary.items()}

    # The redshift fields come from one row, so that a redshift never takes another one's quality.
    has_mixed_redshifts = _has_mixed_redshifts(stored, incoming)
    if has_mixed_redshifts:
        redshift_row = stored if incoming["z_is_photometric"] else incoming
    elif _has_revised_photometric_redshift(stored, incoming):
        redshift_row = incoming
    else:
        redshift_row = primary
    if redshift_row["z"] is not None and (stored["z"] != incoming["z"] or has_mixed_redshifts):
        merged |= {field: redshift_row[field] for field in REDSHIFT_FIELDS}
    return merged | {column: incoming[column] or stored[column] for column in CHECKSUM_COLUMNS}


def has_conflicting_values(stored: SourceRow, incoming: SourceRow, column: str) -> bool:
    """Return whether both rows have a value in `column`, and the values differ."""
    return stored[column] is not None and incoming[column] is not None and stored[column] != incoming[column]


def _describe_conflict(stored: SourceRow, incoming: SourceRow, ignored_fields: Sequence[str]) -> str | None:
    if has_conflicting_values(stored, incoming, "spectrum_checksum"):
        return "another spectrum"
    if _has_revised_photometric_redshift(stored, incoming):
        return f"z {stored['z']} rather than {incoming['z']}"
    if _has_mixed_redshifts(stored, incoming):
        ignored_fields = (*ignored_fields, *REDSHIFT_FIELDS)
    if bool(stored["spectrum_checksum"]) != bool(incoming["spectrum_checksum"]):
        return None  # the spectrum's values take precedence
    if _has_only_cutout(stored) or _has_only_cutout(incoming):
        return None  # a ready-made cutout's position is only that of its centre
    for field in CATALOGUE_FIELDS:
        if field not in ignored_fields and has_conflicting_values(stored, incoming, field):
            return f"{field} {stored[field]} rather than {incoming[field]}"
    return None


def _has_only_cutout(row: SourceRow) -> bool:
    return bool(row["image_checksum"]) and not (row["spectrum_checksum"] or row["photometry_checksum"])


def _has_revised_photometric_redshift(stored: SourceRow, incoming: SourceRow) -> bool:
    return bool(stored["z_is_photometric"] and incoming["z_is_photometric"] and stored["z"] != incoming["z"])


def _has_mixed_redshifts(stored: SourceRow, incoming: SourceRow) -> bool:
    """Return whether one redshift is spectroscopic and the other photometric."""
    return {stored["z_is_photometric"], incoming["z_is_photometric"]} == {True, False}
