"""Builds an exported release's ReadMe, in the layout of the CDS catalogues.

The text is a stored format: `release verify` regenerates it and compares the bytes.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
from astropy import units

from oddsky.etl.bundles.bundle import (
    BLOB_DIRECTORY,
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    README_FILE,
    SUFFIXES_BY_FORMAT,
    ReleaseBundle,
)
from oddsky.etl.writers.table_files import TableStream
from oddsky.etl.writers.votable import get_field_metadata
from oddsky.schema.releases.checksums import RelationDigest
from oddsky.schema.releases.manifest import Manifest

LINE_WIDTH = 80
SINGLE_RULE = "-" * LINE_WIDTH
DOUBLE_RULE = "=" * LINE_WIDTH
INDENT = "    "
NO_VALUE = "---"
TEXT_FORMAT_CODE = "A"
FORMAT_CODES_BY_SQL_TYPE = {
    "boolean": "L",
    "integer": "I",
    "bigint": "I",
    "real": "E",
    "double precision": "D",
    "vector": "E*",
}
DESCRIPTION_TEMPLATE = (
    "Sources ranked by how unusual they are, with oddsky {version}. Rank 1 is the weirdest. Start from "
    "outliers. manifest.json has each run's settings and seed, and each column's checksum. The release's "
    "own checksum is"
)


def build_readme(bundle: ReleaseBundle, formats: Sequence[str]) -> str:
    """Return the ReadMe of a `bundle` that is exported in `formats`.

    The text depends only on the bundle's manifest and Parquet files, so a later version can verify it.
    """
    manifest = bundle.manifest
    tables = {relation: bundle.read_table(relation) for relation in manifest.relations}
    non_empty_digests = {
        relation: digest for relation, digest in manifest.relations.items() if digest["rows"]
    }
    has_pixels = bundle.get_blob_path("spectra").exists()
    lines = [
        *_format_header(manifest),
        *_format_description(manifest),
        *_format_file_summary(non_empty_digests, tables, formats, has_pixels=has_pixels),
    ]
    for relation, digest in non_empty_digests.items():
        lines += _format_columns(relation, digest, tables[relation].schema)
    lines += _format_footer(manifest)
    return "\n".join(lines) + "\n"


def _format_header(manifest: Manifest) -> Iterator[str]:
    entries = manifest.entries
    year = entries["created_at"][: len("YYYY")]
    yield from _wrap_text(f"{entries['name']}    {manifest.title}    ({year})")
    yield DOUBLE_RULE
    yield from _wrap_text(manifest.title, INDENT)
    yield from _wrap_text("; ".join(entries["authors"]), INDENT)
    if entries["doi"]:
        yield from _wrap_text(f"doi:{entries['doi']}", INDENT)
    yield DOUBLE_RULE
    yield "Keywords: catalogs - surveys - galaxies: peculiar"


def _format_description(manifest: Manifest) -> Iterator[str]:
    entries = manifest.entries
    yield from ("", "Description:")
    yield from _wrap_text(DESCRIPTION_TEMPLATE.format(version=entries["versions"]["oddsky"]), INDENT)
    yield f"{INDENT}{entries['checksum']}"
    for survey in entries["surveys"]:
        version = f" ({survey['archive_version']})" if survey["archive_version"] else ""
        yield from _wrap_text(f"Survey {survey['survey']}{version}: {survey['sources']} sources.", INDENT)
    yield from _wrap_text(f"Licence: {entries['licence'] or 'none is stated'}.", INDENT)


def _format_file_summary(
    digests: Mapping[str, RelationDigest],
    tables: Mapping[str, TableStream],
    formats: Sequence[str],
    *,
    has_pixels: bool,
) -> Iterator[str]:
    blob_content = "The models, spectra and cutouts" if has_pixels else "The models"
    rows = [
        (README_FILE, ".", "This file"),
        (MANIFEST_FILE, ".", "How it was made"),
        (CHECKSUMS_FILE, ".", "Of each file"),
        *((relation, digest["rows"], tables[relation].description) for relation, digest in digests.items()),
        (f"{BLOB_DIRECTORY}/", ".", f"{blob_content}, by checksum, in Parquet"),
    ]
    yield from (
        "",
        "File Summary:",
        SINGLE_RULE,
        " FileName              Records   Explanations",
        SINGLE_RULE,
    )
    for name, row_count, explanation in rows:
        yield from _wrap_text(explanation, f"{name:<20} {row_count:>9}   ")
    yield SINGLE_RULE
    paths = ", ".join(f"{name}/NAME{SUFFIXES_BY_FORMAT[name]}" for name in formats)
    yield from _wrap_text(
        f"Each table is in {paths}. A * marks an array. Outside Parquet, a list of texts is JSON."
    )


def _format_columns(relation: str, digest: RelationDigest, schema: pa.Schema) -> Iterator[str]:
    yield from ("", f"Description of file: {relation}", SINGLE_RULE)
    yield from (" Format Units    Label                Explanations", SINGLE_RULE)
    for column in digest["columns"]:
        metadata = get_field_metadata(schema.field(column["name"]))
        format_code = FORMAT_CODES_BY_SQL_TYPE.get(column["type"].removesuffix("[]"), TEXT_FORMAT_CODE)
        if column["type"].endswith("[]"):
            format_code += "*"
        unit = units.Unit(metadata["unit"]).to_string("cds") if "unit" in metadata else NO_VALUE
        explanation = f"{metadata.get('description')} ({metadata.get('ucd')})" if metadata else NO_VALUE
        yield from _wrap_text(explanation, f"   {format_code:<4} {unit:<8} {column['name']:<20} ")
    yield SINGLE_RULE


def _format_footer(manifest: Manifest) -> Iterator[str]:
    if acknowledgements := manifest.entries["acknowledgements"]:
        yield from ("", "Acknowledgements:")
        for acknowledgement in acknowledgements:
            yield from _wrap_text(acknowledgement, INDENT)
    date = manifest.entries["created_at"][: len("YYYY-MM-DD")]
    yield DOUBLE_RULE
    yield "(End)" + date.rjust(LINE_WIDTH - len("(End)"))


def _wrap_text(text: str, prefix: str = "") -> list[str]:
    """Wrap `text` after `prefix`, with a hanging indent. Empty text gives no lines."""
    return textwrap.wrap(text, LINE_WIDTH, initial_indent=prefix, subsequent_indent=" " * len(prefix))
