"""The input of a run: the list of a survey's sources, with its digests."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import psycopg
from psycopg import sql

from oddsky.detectors.base import Detector
from oddsky.detectors.dataset import Dataset, ProgressTracker
from oddsky.detectors.repository.samples import Sample
from oddsky.detectors.repository.snapshots import export_snapshot
from oddsky.detectors.repository.sources import SourceFetcher, get_checksum_column
from oddsky.schema.checksums import compute_checksum
from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import InvalidInputError
from oddsky.schema.records import CATALOGUE_FIELDS

BATCH_SIZES: dict[Modality, int] = {"spectrum": 500, "photometry": 5_000, "image": 2_000}

# The newline after the predicate ends any SQL comment in it.
LIST_SOURCES = sql.SQL(
    """SELECT id, snr, sample_member IS NOT NULL,
              sha256(convert_to(({catalogue_columns})::text, 'UTF8') || data_checksum), flag_overrides
       FROM sources
       JOIN (SELECT id, survey, name, {checksum_column} AS data_checksum FROM store.source) AS stored
           USING (survey, name)
       LEFT JOIN (
           SELECT name AS sample_member FROM sources WHERE survey = {survey} AND ({predicate}\n)
       ) AS sample ON sample_member = name
       LEFT JOIN (
           SELECT survey, name, array_agg((flag, is_raised) ORDER BY flag)::text AS flag_overrides
           FROM store.override GROUP BY survey, name
       ) AS overrides USING (survey, name)
       WHERE survey = {survey} AND data_checksum IS NOT NULL
       ORDER BY name"""
)


@dataclass(frozen=True)
class Inputs:
    """A survey's sources of one modality, in order of name.

    Attributes:
        all_sources: Every source that has data of the modality.
        all_sources_digest: The digest of their catalogue columns and data.
        sample_sources: The sources in the sample.
        sample_digest: The digest of their catalogue columns, data and flag overrides.
        survey_revision: The survey's revision when the sources were listed.
    """

    all_sources: Dataset
    all_sources_digest: bytes
    sample_sources: Dataset
    sample_digest: bytes
    survey_revision: int

    def get_dataset(self, detector: Detector) -> Dataset:
        """Return the sample, with each source's neighbours if `detector` uses them."""
        fetcher = cast(SourceFetcher, self.sample_sources.fetch_batch)
        return replace(
            self.sample_sources, fetch_batch=replace(fetcher, with_neighbours=detector.uses_neighbours)
        )


def list_surveys_with_modality(connection: Connection, modality: Modality) -> list[str]:
    """Return the sorted names of the surveys that have any data of `modality`."""
    query = sql.SQL(
        """SELECT name FROM store.survey
           WHERE EXISTS (SELECT FROM store.source WHERE survey = survey.name AND {} IS NOT NULL)
           ORDER BY name"""
    )
    return [name for (name,) in connection.execute(query.format(get_checksum_column(modality)))]


def count_sources(connection: Connection, surveys: Collection[str]) -> dict[str, int]:
    """Return the source count of each of the `surveys` that has any, in descending order."""
    query = """SELECT survey, count(*) FROM sources WHERE survey = ANY (%s)
               GROUP BY survey ORDER BY count(*) DESC"""
    return dict(connection.execute(query, [list(surveys)]).fetchall())


def read_inputs(
    connection: Connection,
    survey: str,
    modality: Modality,
    sample: Sample,
    track: ProgressTracker,
    url: str | None = None,
) -> Inputs:
    """List a survey's sources. Their data is read later, one batch at a time.

    Args:
        connection: The connection that also reads the batches. For consistent data, hold one snapshot.
        survey: The survey's name.
        modality: The type of data to read.
        sample: The sample to select.
        track: Reports the progress of iterations over the datasets.
        url: The database's address, if other processes are to read batches from the same snapshot.

    Raises:
        InvalidInputError: If the sample's predicate is not valid SQL.
    """
    query = LIST_SOURCES.format(
        catalogue_columns=join_identifiers(CATALOGUE_FIELDS),
        checksum_column=get_checksum_column(modality),
        survey=survey,
        predicate=sql.SQL(sample.predicate),
    )
    try:
        rows = connection.execute(query, binary=True).fetchall()
    except (psycopg.ProgrammingError, psycopg.DataError) as error:
        raise InvalidInputError(
            f"The condition {sample.predicate!r} fails: {error.diag.message_primary}. "
            "Use an SQL condition on the columns of the view sources."
        ) from error

    source_ids, snrs, sample_indices = [], [], []
    source_digests, sample_digests = [], []
    for index, (source_id, snr, is_in_sample, source_digest, flag_overrides) in enumerate(rows):
        source_ids.append(source_id)
        snrs.append(snr)
        source_digests.append(source_digest)
        if is_in_sample:
            sample_indices.append(index)
            sample_digests.append((source_digest, flag_overrides))

    keys = np.array(source_ids, np.int64)
    all_sources_digest = compute_checksum(("source", digest) for digest in source_digests)
    fetcher = SourceFetcher(
        connection,
        survey,
        modality,
        cache_key=compute_checksum([("sources", all_sources_digest), ("ids", keys)]),
        snapshot=export_snapshot(connection, url) if url else None,
    )
    all_sources = Dataset(fetcher, keys, np.array(snrs, np.float64), BATCH_SIZES[modality], track)
    return Inputs(
        all_sources=all_sources,
        all_sources_digest=all_sources_digest,
        sample_sources=all_sources.take(np.array(sample_indices, np.int64)),
        sample_digest=compute_checksum(
            pair
            for digest, overrides in sample_digests
            for pair in (("source", digest), ("overrides", overrides))
        ),
        survey_revision=_fetch_survey_revision(connection, survey),
    )


def _fetch_survey_revision(connection: Connection, survey: str) -> int:
    row = connection.execute("SELECT revision FROM store.survey WHERE name = %s", [survey]).fetchone()
    return int(row[0]) if row else 0
