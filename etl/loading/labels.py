"""Matches an external catalogue's labels to a survey's sources, and stores them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from oddsky.etl.coordinates import compute_separation_arcsec
from oddsky.etl.loading.crossmatch import match_positions
from oddsky.etl.loading.external_data import ArchiveRequest, ExternalDataWriter
from oddsky.etl.loading.merge import SAME_OBJECT_RADIUS_ARCSEC, ConflictError
from oddsky.etl.readers.tables.labels import LabelRow
from oddsky.schema.db.locks import Lock, acquire_transaction_lock


class _MatchedLabel(NamedTuple):
    """Columns of `store.label`. The separation is None for a match by name."""

    name: str
    label: str
    separation_arcsec: float | None


class _Candidate(NamedTuple):
    """A label near a source. Candidates sort nearest first."""

    separation_arcsec: float
    label: str


def store_labels(
    writer: ExternalDataWriter,
    pages: Iterable[list[LabelRow]],
    request: ArchiveRequest,
    radius_arcsec: float,
) -> tuple[int, int]:
    """Store all labels of one origin, in one transaction.

    A row labels the source of its name or, if there is none, the nearest source. A source that is the
    nearest to several rows takes the label of the nearest row.

    Args:
        writer: The destination survey.
        pages: The catalogue's rows.
        request: The labels' origin.
        radius_arcsec: The maximum separation of a match by position.

    Returns:
        The number of input rows, and the number of labelled sources.

    Raises:
        ConflictError: If a label stored from this origin would be lost and `writer.replace` is false.
    """
    sources = writer.connection.execute("SELECT name FROM sources WHERE survey = %s", [writer.survey])
    source_names = {name for (name,) in sources}
    replaced_positions = _fetch_replaced_positions(writer)

    def is_matched_by_name(row: LabelRow) -> bool:
        # A row at the position of a replaced object describes that object, not the name's new holder.
        describes_replaced_object = row.ra is not None and any(
            compute_separation_arcsec(position, row._asdict()) <= SAME_OBJECT_RADIUS_ARCSEC
            for position in replaced_positions.get(row.name, [])
        )
        return row.name in source_names and not describes_replaced_object

    row_count = 0
    name_matches: set[_MatchedLabel] = set()
    nearest_candidates: dict[str, _Candidate] = {}
    for page in pages:
        row_count += len(page)
        unmatched_rows = []
        for row in page:
            if row.name and is_matched_by_name(row):
                name_matches.add(_MatchedLabel(row.name, row.label, None))
            elif row.ra is not None:
                unmatched_rows.append(row)
        for name, candidate in _match_nearest_sources(writer, unmatched_rows, radius_arcsec):
            nearest_candidates[name] = min(nearest_candidates.get(name, candidate), candidate)
    matched_names = {match.name for match in name_matches}
    position_matches = [
        _MatchedLabel(name, candidate.label, candidate.separation_arcsec)
        for name, candidate in nearest_candidates.items()
        if name not in matched_names
    ]
    _replace_labels(writer, [*name_matches, *position_matches], request)
    return row_count, len(matched_names) + len(position_matches)


def _fetch_replaced_positions(writer: ExternalDataWriter) -> dict[str | None, list[dict[str, float]]]:
    """Return the positions of the objects that each name belonged to before it was reassigned."""
    query = "SELECT original_name, ra, dec FROM store.replaced_source WHERE survey = %s"
    positions = defaultdict(list)
    for name, ra, dec in writer.connection.execute(query, [writer.survey]):
        positions[name].append({"ra": ra, "dec": dec})
    return positions


def _match_nearest_sources(
    writer: ExternalDataWriter, rows: Sequence[LabelRow], radius_arcsec: float
) -> Iterator[tuple[str, _Candidate]]:
    """Yield the name of each row's nearest source, with the row as a candidate for it."""
    ra, dec = [row.ra for row in rows], [row.dec for row in rows]
    matches = match_positions(writer.connection, writer.survey, ra, dec, radius_arcsec)
    # In reverse order, a row's nearest match overwrites its other ones.
    nearest_matches = {match.position_index: match for match in reversed(matches)}
    for index, match in nearest_matches.items():
        yield match.name, _Candidate(match.separation_arcsec, rows[index].label)


def _replace_labels(
    writer: ExternalDataWriter, labels: Sequence[_MatchedLabel], request: ArchiveRequest
) -> None:
    with writer.connection.transaction():
        acquire_transaction_lock(writer.connection, Lock.INGEST)
        deleted_labels = writer.connection.execute(
            """DELETE FROM store.label WHERE (survey, origin) = (%s, %s)
                 AND (survey, name) NOT IN (SELECT survey, name FROM store.replaced_source)
               RETURNING name, label""",
            [writer.survey, request.origin],
        )
        lost_labels = set(deleted_labels) - {(match.name, match.label) for match in labels}
        if lost_labels and not writer.replace:
            name, label = min(lost_labels)
            raise ConflictError(name, f"the label {label} from this origin", "--origin")
        writer.store_result("label", _MatchedLabel._fields, labels, request)
