"""The errors that users are meant to read. Callers distinguish them by class, never by message."""

from collections.abc import Collection

MAX_QUOTED_LENGTH = 60


class OddskyError(Exception):
    """A problem that the user can correct. The message names the input, the cause and the remedy."""


class InvalidInputError(OddskyError):
    """An argument, option, query or file is malformed, out of range or ambiguous."""


class NotFoundError(OddskyError):
    """A survey, source, run or release does not exist."""


class CatalogueStateError(OddskyError):
    """The catalogue's state forbids the operation, as when a run is stale or a name is taken."""


class VerificationError(OddskyError):
    """A release, a model or a backup is damaged, or differs from its checksum."""


class ConfigurationError(OddskyError):
    """A server, role, program or library is missing or unsuitable."""


class DatabaseError(OddskyError):
    """PostgreSQL or one of its programs rejected an operation."""


class DatabaseUnavailableError(DatabaseError):
    """The database server cannot be reached, or has closed the connection."""

    def get_message(self, *, with_details: bool) -> str:
        """Return the message or, unless `with_details`, one that names no address or directory."""
        return str(self) if with_details else "The database is unavailable. Try again later."


def require_known(
    parameter: str,
    value: str,
    choices: Collection[str],
    empty_hint: str = "There are none",
    *,
    error_type: type[OddskyError] = InvalidInputError,
) -> None:
    """Check that `value` is one of `choices`.

    Args:
        parameter: What the value is, such as "survey".
        value: The user's value.
        choices: The valid values, which the error lists.
        empty_hint: What the error says instead if there are no choices.
        error_type: The exception to raise.
    """
    if value not in choices:
        hint = f"Choose from: {', '.join(choices)}" if choices else empty_hint
        raise error_type(f"Unknown {parameter} {value[:MAX_QUOTED_LENGTH]!r}. {hint}.")
