"""The rankings that the pages offer, and the selection of one by a request's parameters."""

from dataclasses import dataclass
from typing import Annotated

from psycopg.rows import class_row
from pydantic import BeforeValidator

from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, CatalogueStateError

# Types of request parameters. An HTML form submits an empty field as "".
_EMPTY_AS_NONE = BeforeValidator(lambda value: None if value == "" else value)
OptionalText = Annotated[str | None, _EMPTY_AS_NONE]
OptionalNumber = Annotated[float | None, _EMPTY_AS_NONE]

RANKINGS_QUERY = """
    SELECT run_id, survey, modality, detector, ranked AS source_count, is_headline, dimensions
    FROM runs WHERE is_beside_headline
    ORDER BY NOT is_headline, modality DESC, survey, detector"""


@dataclass(frozen=True)
class Ranking:
    """A run that the pages display: one for which `runs.is_beside_headline` is true.

    Attributes:
        run_id: The run's key.
        survey: The survey that it ranks.
        modality: The type of data that it ranks.
        detector: The detector's name, which also names its latent space.
        source_count: The number of sources ranked.
        is_headline: Whether this is the run behind the view `outliers`.
        dimensions: The length of its latent vectors, or None if it has none.
    """

    run_id: int
    survey: str
    modality: str
    detector: str
    source_count: int
    is_headline: bool
    dimensions: int | None


def fetch_rankings(connection: Connection) -> list[Ranking]:
    """Return the rankings: headline runs first, and spectra before the other modalities."""
    with connection.cursor(row_factory=class_row(Ranking)) as cursor:
        return cursor.execute(RANKINGS_QUERY).fetchall()


def select_ranking(rankings: list[Ranking], **criteria: str | None) -> Ranking:
    """Return the first ranking that matches.

    Args:
        rankings: The candidates, in order of preference.
        **criteria: Required values of `Ranking`'s attributes. None matches any value.

    Raises:
        CatalogueStateError: If none matches.
    """
    required = {attribute: value for attribute, value in criteria.items() if value is not None}
    for ranking in rankings:
        if all(getattr(ranking, attribute) == value for attribute, value in required.items()):
            return ranking
    conditions = [f"{attribute} {value[:MAX_QUOTED_LENGTH]!r}" for attribute, value in required.items()]
    qualifier = f" with {' and '.join(conditions)}" if conditions else ""
    raise CatalogueStateError(f"There is no ranking{qualifier} for this page. Run `oddsky detect` first.")
