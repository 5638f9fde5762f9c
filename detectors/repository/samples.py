"""Samples: named SQL conditions on the view `sources`."""

import hashlib
from dataclasses import dataclass

from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, CatalogueStateError, InvalidInputError, NotFoundError
from oddsky.schema.records import MAX_NAME_LENGTH

NAME_HASH_LENGTH = 8  # hexadecimal digits


@dataclass(frozen=True)
class Sample:
    """A named subset of a survey's sources.

    Attributes:
        name: The name. Once stored, it always has the same predicate.
        predicate: An SQL condition on the view `sources`.
    """

    name: str
    predicate: str


ALL_SOURCES = Sample("all", "true")


def find_sample(connection: Connection, name: str | None, where: str | None) -> Sample:
    """Return a stored sample, or define a new one without storing it.

    Args:
        connection: A connection to the catalogue.
        name: The sample's name. It defaults to a hash of `where` or, without `where`, to `all`.
        where: The SQL condition that defines the sample, or None to look up `name`.

    Raises:
        NotFoundError: If `where` is None and no sample has the name.
        InvalidInputError: If the name is too long or not printable.
        CatalogueStateError: If a stored sample has the name and another condition.
    """
    predicates: dict[str, str] = dict(connection.execute("SELECT * FROM samples ORDER BY sample").fetchall())
    if where is None:
        name = name or ALL_SOURCES.name
        if name not in predicates:
            raise NotFoundError(
                f"There is no sample {name}. Choose from {', '.join(predicates)}, or define it with --where."
            )
        return Sample(name, predicates[name])
    predicate = where.strip()
    name = name or f"where_{hashlib.sha256(predicate.encode()).hexdigest()[:NAME_HASH_LENGTH]}"
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidInputError(
            f"sample must be a name of 1 to {MAX_NAME_LENGTH} printable characters, "
            f"got {name[:MAX_QUOTED_LENGTH]!r} ({len(name):,} characters)."
        )
    if predicates.get(name, predicate) != predicate:
        raise CatalogueStateError(
            f"The sample {name} already means {predicates[name]!r}. Choose another name for {predicate!r}."
        )
    return Sample(name, predicate)


def save_sample(connection: Connection, sample: Sample) -> None:
    """Store `sample` unless it is stored already.

    Raises:
        CatalogueStateError: If another client has meanwhile stored a different condition under its name.
    """
    connection.execute(
        "INSERT INTO store.sample VALUES (%s, %s) ON CONFLICT DO NOTHING", [sample.name, sample.predicate]
    )
    find_sample(connection, sample.name, sample.predicate)
