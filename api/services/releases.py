"""Creation, verification, export and import of releases.

`etl.bundles` loads astropy, so only the functions that use a directory import it.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from oddsky.api.progress import track_progress
from oddsky.api.services.queries import describe_stale_runs, require_survey
from oddsky.etl.survey_metadata import collect_acknowledgements
from oddsky.schema.db.connection import Connection, set_search_path
from oddsky.schema.exceptions import CatalogueStateError, VerificationError
from oddsky.schema.privacy import find_releases_with_comment_flags, warn_about_comment_flags
from oddsky.schema.releases.create import build_manifest, copy_relations
from oddsky.schema.releases.manifest import Credits, Manifest
from oddsky.schema.releases.names import require_available_name
from oddsky.schema.releases.release_schema import ReleaseSchema
from oddsky.schema.releases.verify import find_release_faults
from oddsky.schema.views import LIVE_SCHEMA

if TYPE_CHECKING:
    from oddsky.etl.bundles.bundle import ReleaseBundle

MAX_REPORTED_FAULTS = 20
UNRANKED_MODALITIES_QUERY = """
    SELECT DISTINCT survey, modality FROM excluded WHERE survey = ANY (%s)
    EXCEPT SELECT survey, modality FROM runs WHERE is_headline
    ORDER BY survey, modality
"""

log = logging.getLogger(__name__)


def create_release(
    connection: Connection, name: str, surveys: Sequence[str], credits: Credits, *, with_verdicts: bool
) -> Manifest:
    """Copy one snapshot of the live catalogue into a read-only schema, and return its manifest.

    Args:
        connection: A connection to the live catalogue.
        name: The release's name.
        surveys: The surveys to include. If empty, all are included.
        credits: The title, authors and licence. The archives' acknowledgements are added to them.
        with_verdicts: Whether to include verdicts and notes.

    Raises:
        CatalogueStateError: If there are no surveys, or a run is stale.
    """
    release_schema = ReleaseSchema(connection, name)
    with release_schema.begin_creation():
        set_search_path(connection, LIVE_SCHEMA)
        surveys = _select_releasable_surveys(connection, surveys)
        set_search_path(connection, name)
        copy_relations(release_schema, surveys, with_verdicts=with_verdicts, track=track_progress)
        acknowledgements = (*collect_acknowledgements(connection), *credits.acknowledgements)
        credits = replace(credits, acknowledgements=acknowledgements)
        manifest = build_manifest(release_schema, credits, with_verdicts=with_verdicts, track=track_progress)
        release_schema.finalize(manifest)
    verdict_status = "in it" if with_verdicts else "omitted"
    log.info("%s Verdicts and notes are %s.", _format_summary(name, manifest), verdict_status)
    return manifest


def has_release(connection: Connection, name: str) -> bool:
    """Return whether the database has a release called `name`."""
    return bool(connection.execute("SELECT FROM public.releases WHERE release = %s", [name]).rowcount)


def verify_release(connection: Connection, name: str) -> Manifest:
    """Check the release `name` against its manifest, and return the manifest.

    Raises:
        NotFoundError: If there is no such release.
        VerificationError: If anything differs from the manifest.
    """
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        manifest = Manifest.from_database(connection, name)
        _raise_on_faults(list(find_release_faults(ReleaseSchema(connection, name), manifest, track_progress)))
    return manifest


def verify_bundle(directory: Path) -> "ReleaseBundle":
    """Check the exported release in `directory` against its checksums, and return it.

    Raises:
        VerificationError: If a file differs from its checksum, the manifest or the Parquet files.
    """
    from oddsky.etl.bundles.bundle import ReleaseBundle
    from oddsky.etl.bundles.derived_files import find_derived_file_errors

    bundle = ReleaseBundle(directory)
    _raise_on_faults(list(bundle.find_errors(track_progress)))
    _raise_on_faults(list(find_derived_file_errors(bundle, track_progress)))
    return bundle


def export_release(
    connection: Connection,
    name: str,
    output_directory: Path,
    formats: Sequence[str],
    *,
    with_pixels: bool,
    with_notes: bool,
) -> None:
    """Write a release as files.

    Args:
        connection: The connection to use.
        name: The release's name.
        output_directory: The directory to create.
        formats: The formats to write in addition to Parquet.
        with_pixels: Whether to include spectra and cutouts.
        with_notes: Whether to allow a release whose flag names are private comments.

    Raises:
        CatalogueStateError: If the release has such flag names and `with_notes` is false.
    """
    from oddsky.etl.bundles.export import export_bundle

    if not with_notes and name in find_releases_with_comment_flags(connection, only_unintended=True):
        raise CatalogueStateError(
            f"Release {name} was made without notes, but holds a list's comments as flag names "
            f"(see {name}.overrides). Create a new release, or use --with-notes to export them."
        )
    release_schema = ReleaseSchema(connection, name)
    export_bundle(release_schema, output_directory, formats, pixels=with_pixels, track=track_progress)


def import_release(connection: Connection, directory: Path, name: str | None) -> Manifest:
    """Verify an exported release, load it into the database, and return its manifest.

    Args:
        connection: A connection to the live catalogue.
        directory: The exported release.
        name: The name to give it, or None for the name in its manifest.
    """
    if name is not None:
        require_available_name(connection, name)  # fail before the slow verification
    from oddsky.etl.bundles.importing import import_bundle

    bundle = verify_bundle(directory)
    release_schema = ReleaseSchema(connection, name or bundle.manifest.entries["name"])
    import_bundle(release_schema, bundle, track_progress)
    log.info("%s", _format_summary(release_schema.name, bundle.manifest))
    warn_about_comment_flags(connection)
    return bundle.manifest


def _select_releasable_surveys(connection: Connection, requested_surveys: Sequence[str]) -> list[str]:
    """Return the requested surveys, or all, after checking that none has a stale run."""
    for survey in requested_surveys:
        require_survey(connection, survey)
    surveys = list(requested_surveys)
    if not surveys:
        surveys = [survey for (survey,) in connection.execute("SELECT survey FROM surveys")]
    if not surveys:
        raise CatalogueStateError(
            "There is nothing to release. Run `oddsky ingest` and `oddsky detect` first."
        )
    stale_messages = describe_stale_runs(connection, surveys)
    if stale_messages:
        raise CatalogueStateError("\n".join([*stale_messages, "No release was created."]))
    for survey, modality in connection.execute(UNRANKED_MODALITIES_QUERY, [surveys]):
        log.warning(
            "No detector has ranked the %s data of %s, so the release has no such ranking.", modality, survey
        )
    return surveys


def _format_summary(name: str, manifest: Manifest) -> str:
    surveys = ", ".join(
        f"{entry['survey']} ({entry['sources']:,} sources)" for entry in manifest.entries["surveys"]
    )
    return f"Release {name} holds {surveys}, and {manifest.relations['runs']['rows']} runs."


def _raise_on_faults(faults: list[str]) -> None:
    if not faults:
        return
    lines = [f"{fault}." for fault in faults[:MAX_REPORTED_FAULTS]]
    if len(faults) > MAX_REPORTED_FAULTS:
        lines.append(f"There are {len(faults) - MAX_REPORTED_FAULTS:,} more faults.")
    raise VerificationError("\n".join(lines))
