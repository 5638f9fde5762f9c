"""The Python interface: `connect` opens a `Catalogue`, and every error derives from `OddskyError`."""

from oddsky.api.catalogue import Catalogue, connect
from oddsky.api.exceptions import IngestError
from oddsky.schema.exceptions import (
    CatalogueStateError,
    ConfigurationError,
    DatabaseError,
    DatabaseUnavailableError,
    InvalidInputError,
    NotFoundError,
    OddskyError,
    VerificationError,
)

__all__ = [
    "Catalogue",
    "CatalogueStateError",
    "ConfigurationError",
    "DatabaseError",
    "DatabaseUnavailableError",
    "IngestError",
    "InvalidInputError",
    "NotFoundError",
    "OddskyError",
    "VerificationError",
    "connect",
]
