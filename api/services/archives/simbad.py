"""Looks up the top outliers in SIMBAD (`oddsky simbad`)."""

import logging
from datetime import UTC, datetime
from typing import NamedTuple

from psycopg import sql

from oddsky.api.progress import track_progress
from oddsky.api.services import queries
from oddsky.api.services.archives.common import wrap_archive_errors
from oddsky.api.services.queries import Query
from oddsky.etl.archives.footprint import CIRCLES_PER_QUERY
from oddsky.etl.archives.http import RetryingSession
from oddsky.etl.archives.simbad import SimbadClient, SimbadObject
from oddsky.etl.archives.urls import get_service_url
from oddsky.etl.loading.crossmatch import match_positions, require_radius
from oddsky.etl.loading.external_data import ExternalDataWriter
from oddsky.schema.db.connection import Connection

PENDING_SOURCES_QUERY = sql.SQL(
    """SELECT DISTINCT survey, name, ra, dec FROM ({top}) AS top LEFT JOIN literature USING (survey, name)
       WHERE ra IS NOT NULL AND ({again} OR radius_arcsec IS DISTINCT FROM {radius_arcsec})
       ORDER BY survey, name"""
)
RESULTS_QUERY = sql.SQL(
    """SELECT survey, modality, rank, name, in_simbad, simbad_id, simbad_type, papers, separation_arcsec
       FROM ({top}) AS top JOIN literature USING (survey, name) ORDER BY survey, modality, rank"""
)

log = logging.getLogger(__name__)


class _PendingSource(NamedTuple):
    survey: str
    name: str
    ra: float
    dec: float


class _Counterpart(NamedTuple):
    """The columns of `store.simbad` that describe the nearest object. All are NULL if there is none."""

    simbad_id: str | None = None
    simbad_type: str | None = None
    papers: int | None = None
    separation_arcsec: float | None = None


def query_simbad(
    connection: Connection,
    count: int,
    survey: str | None,
    modality: str | None,
    radius_arcsec: float,
    *,
    again: bool,
) -> Query:
    """Look up the top outliers that have no stored result for this radius, and store the results.

    Args:
        connection: A connection to the live catalogue.
        count: The number of outliers in each ranking.
        survey: The survey, or None for all.
        modality: The modality, or None for all.
        radius_arcsec: The match radius.
        again: Whether to repeat lookups that are stored.

    Returns:
        A query for each outlier's rank and nearest SIMBAD object.

    Raises:
        InvalidInputError: If an argument is invalid, or SIMBAD rejects a query.
        ArchiveUnavailableError: If SIMBAD fails repeatedly. Earlier results remain stored.
    """
    require_radius(radius_arcsec)
    top = queries.build_top_query(count, survey, modality, None).statement
    statement = PENDING_SOURCES_QUERY.format(top=top, again=again, radius_arcsec=radius_arcsec)
    sources = [_PendingSource(*row) for row in Query(statement, survey=survey).run(connection).fetchall()]
    batches = [
        sources[start : start + CIRCLES_PER_QUERY] for start in range(0, len(sources), CIRCLES_PER_QUERY)
    ]
    with RetryingSession() as session, wrap_archive_errors(get_service_url("SIMBAD_TAP")):
        client = SimbadClient(session)
        for batch in track_progress(batches, "Querying SIMBAD"):
            objects = client.fetch_objects([(source.ra, source.dec) for source in batch], radius_arcsec)
            for batch_survey in {source.survey for source in batch}:
                names = [source.name for source in batch if source.survey == batch_survey]
                _store_counterparts(connection, batch_survey, names, objects, radius_arcsec)
    log.info(f"Queried SIMBAD for {len(sources):,} sources. The view literature has all results.")
    return Query(RESULTS_QUERY.format(top=top))


def _store_counterparts(
    connection: Connection, survey: str, names: list[str], objects: list[SimbadObject], radius_arcsec: float
) -> None:
    ra, dec = [entry.ra for entry in objects], [entry.dec for entry in objects]
    counterparts: dict[str, _Counterpart] = {}
    for match in match_positions(connection, survey, ra, dec, radius_arcsec):  # nearest first
        entry = objects[match.position_index]
        counterpart = _Counterpart(entry.main_id, entry.otype, entry.nbref, match.separation_arcsec)
        counterparts.setdefault(match.name, counterpart)
    columns = ("name", *_Counterpart._fields, "radius_arcsec", "looked_up_at")
    rows = [
        (name, *counterparts.get(name, _Counterpart()), radius_arcsec, datetime.now(UTC)) for name in names
    ]
    with connection.transaction():
        ExternalDataWriter(connection, survey, replace=True).upsert_rows("simbad", columns, rows)
