"""Storage of models and screens, keyed by the checksum of their files."""

import threading
from typing import Any

from cachetools import LRUCache, cached
from psycopg import sql

from oddsky.detectors.serialization.model_file import from_bytes, to_bytes
from oddsky.schema.checksums import compute_model_checksum
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import VerificationError

MAX_CACHED_MODELS = 12


def save_model(connection: Connection, model: object) -> bytes:
    """Store `model`, which may be a screen, unless it is stored already. Return its checksum."""
    content = to_bytes(model)
    checksum = compute_model_checksum(content)
    if connection.execute("SELECT FROM store.model WHERE checksum = %s", [checksum]).fetchone() is None:
        copy_rows(
            connection, sql.Identifier("store", "model"), ("checksum", "content"), [(checksum, content)]
        )
    return checksum


def load_model(connection: Connection, checksum: str, expected_class: type) -> Any:
    """Load a model or a screen. Recently used ones are cached, together with their compiled networks.

    Args:
        connection: A connection to the live catalogue or to a release.
        checksum: The file's checksum, in hexadecimal.
        expected_class: The exact class of the model.

    Raises:
        VerificationError: If the model is missing, damaged, or of another class.
    """
    try:
        model = _fetch_model(connection, checksum)
    except ValueError as error:
        raise VerificationError(f"The model {checksum} cannot be used: {error}.") from error
    if type(model) is not expected_class:
        raise VerificationError(
            f"The model {checksum} cannot be used: expected a {expected_class.__name__}, "
            f"got a {type(model).__name__}. Run `oddsky detect` to fit it again."
        )
    return model


# The lock is for the web server's threads.
@cached(LRUCache(MAX_CACHED_MODELS), key=lambda _connection, checksum: checksum, lock=threading.Lock())
def _fetch_model(connection: Connection, checksum: str) -> object:
    query = "SELECT content FROM models WHERE checksum = %s"
    row = connection.execute(query, [checksum], binary=True).fetchone()
    if row is None:
        raise ValueError("it is not in the view models")
    return from_bytes(row[0])
