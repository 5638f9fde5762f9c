"""The release manifest: credits, provenance, and a digest of each relation."""

import hashlib
import json
import re
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from oddsky.schema.db.arrow import ARROW_TYPES
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError
from oddsky.schema.releases.checksums import RelationDigest
from oddsky.schema.releases.names import require_release

FORMAT_VERSION = 1
MAX_MANIFEST_BYTES = 32 << 20
MAX_TEXT_LENGTH = 2_000
CREATED_AT_FORMAT = "%Y-%m-%dT%H:%M:%S+00:00"
RELATION_NAME_PATTERN = re.compile(r"(?!releases$)[a-z][a-z0-9_]{0,61}")
COLUMN_NAME_PATTERN = re.compile(r"(?!kept$)[a-z][a-z0-9_]{0,62}")
STRUCTURE_ERRORS = (
    KeyError, TypeError, AttributeError, RecursionError, InvalidInputError, json.JSONDecodeError,
)  # fmt: skip


@dataclass(frozen=True)
class Credits:
    """A release's bibliographic metadata.

    Attributes:
        title: The title.
        authors: The authors' names.
        licence: The licence's name, such as CC-BY-4.0.
        doi: The DOI, if one has been reserved.
        acknowledgements: One paragraph for each acknowledgement.

    Raises:
        InvalidInputError: If a value is not one printable line of at most MAX_TEXT_LENGTH characters.
    """

    title: str
    authors: tuple[str, ...] = ()
    licence: str | None = None
    doi: str | None = None
    acknowledgements: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require_single_line("title", self.title)
        for author in self.authors:
            _require_single_line("author", author)
        _require_single_line("licence", self.licence or "")
        _require_single_line("doi", self.doi or "")
        for acknowledgement in self.acknowledgements:
            _require_single_line("acknowledgement", acknowledgement)


@dataclass(frozen=True)
class Manifest:
    """A release's manifest.

    Attributes:
        text: A JSON object, whose entry `checksum` is the SHA-256 of all of its other entries.
    """

    text: str

    @classmethod
    def from_entries(cls, entries: dict[str, Any]) -> Self:
        """Create a manifest from `entries`, adding the format version and the checksum."""
        entries = json.loads(json.dumps({"format": FORMAT_VERSION} | entries, default=str))
        entries["checksum"] = _compute_entries_checksum(entries)
        return cls(json.dumps(entries, indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def from_database(cls, connection: Connection, release: str) -> Self:
        """Fetch the manifest of the release named `release`.

        Raises:
            NotFoundError: If there is no such release.
        """
        require_release(connection, release)
        [(text,)] = connection.execute(
            "SELECT manifest::text FROM public.releases WHERE release = %s", [release]
        )
        return cls(text)

    @cached_property
    def entries(self) -> dict[str, Any]:
        """The parsed and validated JSON.

        Raises:
            ValueError: If the text is malformed, differs from its checksum, or has another format version.
        """
        try:
            entries: dict[str, Any] = json.loads(self.text)
            _validate_entries(entries)
        except STRUCTURE_ERRORS as error:
            raise ValueError(f"it is not a release's manifest ({error})") from error
        return entries

    @property
    def title(self) -> str:
        """The release's title."""
        return str(self.entries["title"])

    @property
    def relations(self) -> dict[str, RelationDigest]:
        """The digest of each relation, by name."""
        return dict(self.entries["relations"])


def _compute_entries_checksum(entries: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()


def _validate_entries(entries: dict[str, Any]) -> None:
    if entries["format"] != FORMAT_VERSION:
        raise ValueError("it was made by a newer oddsky. Upgrade oddsky to open it")
    checksummed_entries = {key: value for key, value in entries.items() if key != "checksum"}
    if entries["checksum"] != _compute_entries_checksum(checksummed_entries):
        raise ValueError("it has changed since the release was made")
    Credits(**{field.name: entries[field.name] for field in fields(Credits)})
    for relation, digest in entries["relations"].items():
        _validate_relation(relation, digest)
    # The view `releases` and the ReadMe read the remaining entries.
    datetime.strptime(entries["created_at"], CREATED_AT_FORMAT)
    _require_single_line("name", entries["name"])
    _require_single_line("versions.oddsky", entries["versions"]["oddsky"])
    if not isinstance(entries["surveys"], list):
        raise TypeError(f"surveys must be a list, got {type(entries['surveys']).__name__}")
    for survey in entries["surveys"]:
        _require_single_line("survey", survey["survey"])
        _require_single_line("archive_version", str(survey["archive_version"]))
        if not isinstance(survey["sources"], int):
            raise TypeError(f"sources must be an integer, got {type(survey['sources']).__name__}")


def _validate_relation(relation: str, digest: RelationDigest) -> None:
    """Check the names and types strictly, because they become part of SQL statements and file names."""
    is_valid_name = RELATION_NAME_PATTERN.fullmatch(relation)
    if not is_valid_name or not isinstance(digest["rows"], int) or not digest["columns"]:
        raise TypeError(f"it lists an invalid relation {relation[:MAX_QUOTED_LENGTH]!r}")
    for column in digest["columns"]:
        if not COLUMN_NAME_PATTERN.fullmatch(column["name"]) or column["type"] not in ARROW_TYPES:
            raise TypeError(
                f"{relation} has an invalid column {column['name'][:MAX_QUOTED_LENGTH]!r} "
                f"of type {column['type'][:MAX_QUOTED_LENGTH]!r}"
            )


def _require_single_line(parameter: str, text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH or not text.isprintable():
        raise InvalidInputError(
            f"{parameter} must be one line of at most {MAX_TEXT_LENGTH:,} printable characters, "
            f"got {text[:MAX_QUOTED_LENGTH]!r}."
        )
