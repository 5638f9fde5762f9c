"""Ingestion of local files. Each method imports only its reader, because some take a second to load."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oddsky.api.exceptions import IngestError
from oddsky.api.progress import track_file_progress
from oddsky.api.services.queries import require_survey
from oddsky.etl.loading.loader import (
    FILES_PER_TRANSACTION,
    File,
    Loader,
    LoadReport,
    Reader,
    wrap_file_errors,
)
from oddsky.etl.readers.discovery import FITS_SUFFIXES, TABLE_SUFFIXES, Paths, find_files, get_format_suffix
from oddsky.etl.readers.options import ImageOptions, PathLike, ReadOptions
from oddsky.schema.db.connection import Connection

MISSING_METADATA_QUERY = """
    SELECT count(*) FILTER (WHERE z IS NULL OR z_is_photometric), count(*) FILTER (WHERE medium IS NULL)
    FROM sources JOIN spectra USING (survey, name) WHERE survey = %s
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ingester:
    """Loads files into one survey.

    Except for `load_files`, each method loads every valid file, and then raises IngestError if any failed.

    Attributes:
        connection: A connection to the live catalogue.
        survey: The survey to load into.
        replace: Whether new data overwrites different data stored under the same source name.
        archive_version: The archive's data release to record for the survey, if any.
    """

    connection: Connection
    survey: str
    replace: bool = False
    archive_version: str | None = None

    def load_gama(self, paths: Paths) -> LoadReport:
        """Load GAMA's original spectrum files from the files or directories in `paths`."""
        from oddsky.etl.readers.spectra.gama import read_gama

        return raise_on_failures(self.load_files("spectra", find_files(paths, FITS_SUFFIXES), read_gama))

    def load_spectra(self, paths: Paths, options: ReadOptions, redshifts: PathLike | None) -> LoadReport:
        """Load spectra of any supported format, and warn of any without a redshift or a medium.

        Args:
            paths: Files or directories.
            options: How to read them.
            redshifts: A table of redshifts by spectrum or file name, or None.
        """
        from oddsky.etl.readers.spectra.dispatch import read_spectra

        files, options = prepare_spectrum_inputs(paths, options, redshifts)
        report = self.load_files("spectra", files, partial(read_spectra, options=options))
        [(no_redshift_count, no_medium_count)] = self.connection.execute(
            MISSING_METADATA_QUERY, [self.survey]
        )
        if no_redshift_count:
            log.warning(
                f"{self.survey}: {no_redshift_count:,} of its spectra have no redshift, or only a "
                "photometric one, and cannot be ranked. Ingest them again with --z or --redshifts."
            )
        if no_medium_count and report.added:
            subject = "1 spectrum has" if no_medium_count == 1 else f"{no_medium_count:,} spectra have"
            log.warning(f"{subject} no wavelength medium; assuming air. Set --medium air or --medium vacuum.")
        return raise_on_failures(report)

    def load_photometry(self, paths: Paths, options: ReadOptions) -> LoadReport:
        """Load the tables of magnitudes or fluxes in `paths`, reading them according to `options`."""
        from oddsky.etl.readers.photometry.generic import read_photometry

        files = find_files(paths, TABLE_SUFFIXES)
        report = self.load_files("photometry", files, partial(read_photometry, options=options))
        return raise_on_failures(report)

    def load_images(self, paths: Paths, options: ImageOptions) -> LoadReport:
        """Extract a cutout for each source or, if the survey has no catalogue, load each image as a cutout.

        Args:
            paths: FITS files or directories.
            options: The cutouts' size, PSF and errors.
        """
        return raise_on_failures(self._load_cutouts(find_files(paths, FITS_SUFFIXES), options))

    def load_kids(
        self, catalogue_paths: Paths, image_paths: Paths, options: ReadOptions, image_options: ImageOptions
    ) -> LoadReport:
        """Load KiDS catalogues, and then extract cutouts from the r-band images.

        Args:
            catalogue_paths: Catalogue files or directories. Images among them are treated as `image_paths`.
            image_paths: Image files or directories.
            options: How to read the catalogues.
            image_options: The cutouts' size, PSF and weights.
        """
        from oddsky.etl.readers.images.fits_image import is_image
        from oddsky.etl.readers.photometry.kids import is_auxiliary_image, read_kids

        candidates = find_files(catalogue_paths, TABLE_SUFFIXES)
        images = find_files(image_paths, FITS_SUFFIXES)
        extra_images = [
            path for path in candidates if get_format_suffix(path) in FITS_SUFFIXES and is_image(path)
        ]
        tables = [path for path in candidates if path not in extra_images]
        images = [path for path in dict.fromkeys(images + extra_images) if path not in tables]
        science_images = [path for path in images if not is_auxiliary_image(path)]
        auxiliary_count = len(images) - len(science_images)
        if auxiliary_count:
            log.info("Cutouts are in r, so %d weight, mask and other-band images get none.", auxiliary_count)
        if not tables:
            require_survey(self.connection, self.survey)
        report = self.load_files("photometry", tables, partial(read_kids, options=options))
        report += self._load_cutouts(science_images, image_options, always_extract=bool(tables))
        return raise_on_failures(report)

    def load_files(
        self,
        description: str,
        files: Sequence[File],
        read_file: Reader[File],
        files_per_transaction: int = FILES_PER_TRANSACTION,
    ) -> LoadReport:
        """Load files with a progress bar, log a summary, and return the counts and failures.

        Args:
            description: What the files hold, such as "spectra", for messages.
            files: Paths, or the names of an archive's responses.
            read_file: Returns the sources in one of `files`.
            files_per_transaction: The maximum number of files in a transaction.
        """
        if not files:
            return LoadReport()
        with track_file_progress(f"Ingesting {description}", len(files)) as report_progress:
            loader = Loader(self.connection, self.survey, report_progress, self.replace, self.archive_version)
            report = loader.load_files(files, read_file, files_per_transaction=files_per_transaction)
        if report.files:
            action = "added or replaced" if self.replace else "added"
            log.info(
                f"{self.survey}: {description} of {_format_count(report.added, 'source')} {action}, "
                f"from {_format_count(report.files, 'file')}; {report.unchanged:,} unchanged."
            )
        return report

    def _load_cutouts(
        self, files: Sequence[Path], options: ImageOptions, *, always_extract: bool = False
    ) -> LoadReport:
        from oddsky.etl.loading.cutout_reader import CutoutReader
        from oddsky.etl.readers.images.fits_image import filter_auxiliary_files

        reader = CutoutReader(self.connection, self.survey, options, self.replace)
        read_file: Reader[Path] = (
            reader.extract_from_image if always_extract or reader.has_catalogue else reader.read_ready_made
        )
        return self.load_files(
            "cutouts", filter_auxiliary_files(files, options), read_file, files_per_transaction=1
        )


def prepare_spectrum_inputs(
    paths: Paths, options: ReadOptions, redshifts: PathLike | None
) -> tuple[list[Path], ReadOptions]:
    """Find the files that hold spectra, and read the table of their redshifts.

    Args:
        paths: Files or directories.
        options: How to read the spectra.
        redshifts: A table of redshifts by spectrum or file name, or None.

    Returns:
        The files, without auxiliary files and `redshifts`; and `options` with the redshifts added.
    """
    from oddsky.etl.readers.spectra.dispatch import find_spectrum_files
    from oddsky.etl.readers.spectra.redshifts import load_redshift_table

    files = find_spectrum_files(paths)
    if redshifts is None:
        return files, options
    table_path = Path(redshifts).expanduser()
    with wrap_file_errors(table_path):
        options = load_redshift_table(options, table_path)
    resolved_table_path = table_path.resolve()
    # Names are compared first, to avoid resolving every path.
    files = [path for path in files if path.name != table_path.name or path.resolve() != resolved_table_path]
    return files, options


def raise_on_failures(report: LoadReport) -> LoadReport:
    """Return `report`, or raise IngestError if it has failures."""
    if report.failures:
        raise IngestError(report)
    return report


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
