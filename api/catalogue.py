"""The `Catalogue` class, through which Python, the command line and the web server use a catalogue.

Each method imports the services that it needs, so that `oddsky top` loads neither NumPy nor astropy.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self

from oddsky.api.services import flags, queries, verdicts
from oddsky.api.services.queries import Parameters, Query, SurveyContents
from oddsky.api.services.results import DictRows, Result, ResultConverter, fetch_dicts, fetch_table
from oddsky.api.services.session import BorrowedSession, Session, open_session
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.exceptions import InvalidInputError
from oddsky.schema.filesystem import write_atomically

if TYPE_CHECKING:
    from astropy.table import Table
    from astropy.units import Quantity
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from oddsky.api.services.comparison import Comparison
    from oddsky.api.services.ingest import Ingester
    from oddsky.etl.loading.loader import LoadReport
    from oddsky.etl.readers.options import PathLike
    from oddsky.schema.retention import PruneResult
    from oddsky.schema.spectral_lines import Medium

OneOrMorePaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DEFAULT_GAMA_VERSION = "DR3"
DEFAULT_EXPORT_FORMATS = ("fits", "votable")
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
REPORT_SUFFIXES = (".html", ".htm")
MAX_NAME_LENGTH_IN_TITLE = 40


def connect(url: str | None = None, *, release: str | None = None, demo: bool = False) -> Catalogue[Table]:
    """Open a catalogue. In an empty database, create one first.

    Args:
        url: A PostgreSQL URL. The default is ODDSKY_DATABASE_URL or, if that is not set, the local server,
            which is started if necessary.
        release: The name of a release to read in place of the live catalogue.
        demo: Whether to open the simulated catalogue that `oddsky demo` creates. It is ignored with `url`.

    Returns:
        The catalogue. Use it in a `with` statement, or call its `close` method.

    Raises:
        DatabaseUnavailableError: If the server cannot be reached.
        NotFoundError: If `release` does not exist.
        OddskyError: If the server is unsuitable, or the catalogue needs `oddsky db upgrade`.
    """
    return Catalogue(open_session(url, release=release, demo=demo), fetch_table)


class Catalogue(Generic[Result]):
    """A connection to a catalogue or to one of its releases. Create one with `connect`.

    Query methods return astropy Tables, whose columns have units, UCDs and descriptions, and in which NULL
    is masked. After the database server has restarted, the next call reconnects.

    Every error derives from `OddskyError`. In addition to those that it lists, a method can raise
    `NotFoundError` for an unknown survey, `DatabaseError` if PostgreSQL rejects a statement, and
    `DatabaseUnavailableError` if the server cannot be reached. A release is read-only: methods that would
    modify it raise `CatalogueStateError` or `DatabaseError`.

    Args:
        session: Provides the connection.
        converter: Turns each query into the result that its method returns.
    """

    def __init__(self, session: Session, converter: ResultConverter[Result]) -> None:
        self._session = session
        self._converter = converter

    @staticmethod
    @translate_database_errors()
    def from_connection(
        connection: Connection, release: str | None = None, *, url: str | None = None
    ) -> Catalogue[DictRows]:
        """Wrap an existing connection. Query methods then return a list with a dictionary for each row.

        The connection's settings are not changed, and it is never closed or reopened. Methods that transfer
        pixels or run models register NumPy adapters on it.

        Args:
            connection: A psycopg connection in autocommit mode, with the catalogue on its search path.
            release: The release that the caller has put on the search path, or None for the live catalogue.
            url: The database URL, for `detect` and `score`, which open further connections. The default is
                the connection's parameters, without its password.

        Returns:
            The catalogue.
        """
        return Catalogue(BorrowedSession(connection, url or connection.info.dsn, release), fetch_dicts)

    @property
    def connection(self) -> Connection:
        """The open psycopg connection, in autocommit mode."""
        return self._session.connection

    @property
    def url(self) -> str:
        """The database URL, for psql, SQLAlchemy or any other client."""
        return self._session.url

    @property
    def release(self) -> str | None:
        """The name of the release that is read, or None for the live catalogue."""
        return self._session.release

    def close(self) -> None:
        """Close the connection. The local server keeps running."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    # Queries

    @translate_database_errors()
    def top(
        self, n: int = 10, *, survey: str | None = None, modality: str | None = None, where: str | None = None
    ) -> Result:
        """List the most anomalous sources in the headline ranking of each survey and modality.

        Args:
            n: The number of sources from each ranking.
            survey: The survey to list. The default is all.
            modality: "spectrum", "photometry" or "image". The default is all.
            where: An SQL condition on the view `sources`, such as "z > 0.2". It is applied before `n`.

        Returns:
            A table of `survey`, `modality`, `rank`, `name`, `score`, `ra` and `dec` (degrees), `z` and
                `reason`. Rank 1 is the most anomalous.

        Raises:
            InvalidInputError: If `modality` is unknown.
        """
        return self._convert_query(queries.build_top_query(n, survey, modality, where))

    @translate_database_errors()
    def similar(
        self,
        name: str,
        k: int = 10,
        *,
        space: str | None = None,
        where: str | None = None,
        survey: str | None = None,
    ) -> Result:
        """List a source's nearest neighbours in a detector's latent space.

        Args:
            name: The source's name.
            k: The number of neighbours.
            space: The detector whose vectors are compared. The default is the headline detector.
            where: An SQL condition on the view `sources` that the neighbours must meet.
            survey: The source's survey. It is needed only if several surveys have the name.

        Returns:
            A table of `survey`, `name`, `separation` (the distance in latent space), `ra` and `dec`
                (degrees) and `z`, nearest first.

        Raises:
            NotFoundError: If the source does not exist.
            OddskyError: If the name or the space is ambiguous, or the source has no vector in that space.
        """
        return self._convert_query(queries.build_neighbours_query(name, k, space, where, survey))

    @translate_database_errors()
    def cone(self, ra: float | Quantity, dec: float | Quantity, radius_arcsec: float | Quantity) -> Result:
        """List the sources of every survey around a position on the sky.

        Args:
            ra: The ICRS right ascension, in degrees or as a Quantity.
            dec: The ICRS declination, in degrees or as a Quantity.
            radius_arcsec: The search radius, in arcseconds or as a Quantity.

        Returns:
            A table of `survey`, `name`, `separation_arcsec`, `ra` and `dec` (degrees) and `z`, nearest first.

        Raises:
            DatabaseError: If the position or the radius is out of range.
        """
        from astropy.units import Quantity

        query = queries.build_cone_query(
            Quantity(ra, "deg").value, Quantity(dec, "deg").value, Quantity(radius_arcsec, "arcsec").value
        )
        return self._convert_query(query)

    @translate_database_errors()
    def sql(self, statement: str, parameters: Parameters = None) -> Result:
        """Run an SQL statement.

        Args:
            statement: The SQL. Write `%s` or `%(name)s` for each value in `parameters`.
            parameters: A sequence of values for `%s`, or a mapping for `%(name)s`.

        Returns:
            The result. A column has the unit of the published column that it was selected from, under any
                alias; a computed column has none.
        """
        return self._convert_query(Query(statement.encode(), parameters, is_user_sql=True))

    @translate_database_errors()
    def status(self) -> Result:
        """Summarise how much of each survey has been ranked.

        Returns:
            A row for each `survey` and `modality`, with the number of `sources`; how many of them are
                `ranked`, `excluded` and `not_yet_scored`; the headline's `detector`, `sample` and `preset`;
                and the number of `stale_runs`.
        """
        return self._convert_query(queries.build_status_query())

    @translate_database_errors()
    def describe_stale_runs(self) -> list[str]:
        """Describe the runs whose survey has changed since they ran.

        Returns:
            A message for each such survey, naming the detectors and the commands that update them.
        """
        return queries.describe_stale_runs(self.connection)

    @translate_database_errors()
    def compare(
        self,
        path: PathLike,
        *,
        top: int = 100,
        detector: str | None = None,
        survey: str | None = None,
        sample: str | None = None,
        preset: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> Comparison[Result]:
        """Compare a run's ranking with a published list or table of scores.

        The list's targets are all of its sources or, if it has scores, its `top` highest.

        Args:
            path: A table with a column of names, and optionally scores, ranks or types.
            top: A target counts as recovered if its rank is at most this.
            detector: The run's detector. The default is the headline's.
            survey: The run's survey. The default is the one that has the most listed names.
            sample: The run's sample. The default is the headline's.
            preset: The run's preset. The default is the headline's.
            columns: The table's column for each role, such as `{"name": "SPECID"}`.

        Returns:
            Three tables: `summary` (recovery, Spearman's rho and the values expected by chance), `by_type`
                (the recovery of each type) and `targets` (each target's rank and outcome).

        Raises:
            InvalidInputError: If `top` is below 1, or the names do not identify a survey.
            NotFoundError: If no run matches.
            OddskyError: If the file cannot be read.
        """
        from oddsky.api.services.comparison import Comparison, RunFilter, build_comparison_queries

        run_filter = RunFilter(survey, detector, sample, preset)
        comparison = build_comparison_queries(
            self.connection, Path(path).expanduser(), run_filter, top, columns or {}
        )
        return Comparison(
            summary=self._convert_query(comparison.summary),
            by_type=self._convert_query(comparison.by_type),
            targets=self._convert_query(comparison.targets),
        )

    # Ingestion

    @translate_database_errors()
    def ingest_gama(
        self,
        paths: OneOrMorePaths | None = None,
        *,
        survey: str = "gama",
        archive_version: str | None = None,
        archive_where: str | None = None,
        query: str | None = None,
        limit: int | None = None,
        replace: bool = False,
    ) -> LoadReport:
        """Load GAMA's original spectrum files or, without `paths`, download spectra from the GAMA archive.

        The default download is the sample of Formsma (2020): 130,000 spectra, about 14 GB. Spectra that are
        already stored are skipped, so an interrupted download can be repeated.

        Args:
            paths: Files, or directories to search recursively.
            survey: The survey to load into.
            archive_version: The data release to download, "DR3" (the default) or "DR4".
            archive_where: An additional MySQL condition on the archive's table SpecAll.
            query: A SELECT that returns SPECID and URL, to use in place of the default query.
            limit: The maximum number of spectra to download, in order of SPECID.
            replace: Whether new data overwrites different data stored under the same name.

        Returns:
            The numbers of `files` loaded, and of sources `added` and `unchanged`.

        Raises:
            IngestError: If some files failed. The others are stored.
            InvalidInputError: If `paths` is combined with an archive option.
            OddskyError: If the archive fails or rejects the query.
        """
        ingester = self._create_ingester(survey, replace)
        if paths is None:
            from oddsky.api.services.archives.gama import ingest_gama_archive

            return ingest_gama_archive(
                ingester, archive_version or DEFAULT_GAMA_VERSION, archive_where, query, limit
            )
        _reject_archive_options(
            archive_version=archive_version, archive_where=archive_where, query=query, limit=limit
        )
        return ingester.load_gama(_as_path_list(paths))

    @translate_database_errors()
    def ingest_spectra(
        self,
        paths: OneOrMorePaths,
        *,
        survey: str,
        z: float | None = None,
        redshifts: PathLike | None = None,
        rest_frame: bool = False,
        medium: Medium | None = None,
        reader: str | None = None,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        names_from_positions: bool = False,
        replace: bool = False,
    ) -> LoadReport:
        """Load spectra: SDSS, DESI, 2dfdr, text, tables, and any format that specutils reads.

        A spectrum without a spectroscopic redshift is stored, but cannot be ranked.

        Args:
            paths: Files, or directories to search recursively.
            survey: The survey to load into. Each survey is ranked separately.
            z: The redshift of every spectrum.
            redshifts: A table of redshifts by spectrum name or file name. It overrides the files' values.
            rest_frame: Whether the wavelengths are in the rest frame.
            medium: "air" or "vacuum", for files that do not state it. If it is unknown, air is assumed.
            reader: The name of the specutils format to read with.
            columns: The column for each role, such as `{"z": "ZHELIO"}`.
            units: The unit for each role, such as `{"wavelength": "nm"}`. Wavelengths default to angstroms.
            names_from_positions: Whether to name sources by their RA and Dec.
            replace: Whether new data overwrites different data stored under the same name.

        Returns:
            The numbers of `files` loaded, and of sources `added` and `unchanged`.

        Raises:
            IngestError: If some files failed. The others are stored.
            OddskyError: If `z` or `medium` is invalid, or `redshifts` cannot be read.
        """
        from oddsky.etl.readers.options import ReadOptions

        options = ReadOptions(
            z=z,
            rest_frame=rest_frame,
            medium=medium,
            reader=reader,
            columns=columns or {},
            units=units or {},
            names_from_positions=names_from_positions,
        )
        return self._create_ingester(survey, replace).load_spectra(_as_path_list(paths), options, redshifts)

    @translate_database_errors()
    def ingest_photometry(
        self,
        paths: OneOrMorePaths,
        *,
        survey: str,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        names_from_positions: bool = False,
        replace: bool = False,
    ) -> LoadReport:
        """Load tables of magnitudes or fluxes. Fluxes are stored as AB magnitudes.

        Args:
            paths: FITS, VOTable, ECSV, Parquet or text files, or directories to search recursively.
            survey: The survey to load into. Each survey is ranked separately.
            columns: The column for each role, such as `{"mag_r": "PETRO_R"}`.
            units: The unit for each role, such as `{"flux": "nanomaggy"}`.
            names_from_positions: Whether to name sources by their RA and Dec.
            replace: Whether new data overwrites different data stored under the same name.

        Returns:
            The numbers of `files` loaded, and of sources `added` and `unchanged`.

        Raises:
            IngestError: If some files failed. The others are stored.
        """
        from oddsky.etl.readers.options import ReadOptions

        options = ReadOptions(
            columns=columns or {}, units=units or {}, names_from_positions=names_from_positions
        )
        return self._create_ingester(survey, replace).load_photometry(_as_path_list(paths), options)

    @translate_database_errors()
    def ingest_kids(
        self,
        catalogues: OneOrMorePaths | None = None,
        *,
        images: OneOrMorePaths | None = None,
        survey: str = "kids",
        tiles: str | Sequence[str] = (),
        cone: Sequence[float | str | Quantity] | None = None,
        beside: str | None = None,
        archive_where: str | None = None,
        cuts: bool = True,
        stamps: bool = True,
        size: int | None = None,
        psf: float | PathLike | None = None,
        weights: PathLike | None = None,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        names_from_positions: bool = False,
        replace: bool = False,
    ) -> LoadReport:
        """Load KiDS photometry, and extract an r-band cutout for each source.

        Without `catalogues` and `images`, download both from the archive: for `tiles` and `cone` if either
        is specified, and otherwise for the counterparts of the survey `beside`.

        Args:
            catalogues: Catalogue files, or directories that may also hold images.
            images: Image files or directories. Masks and bands other than r are skipped.
            survey: The survey to load into.
            tiles: The tiles to download, such as "KIDS_185.0_-0.5".
            cone: The region to download: RA and Dec in degrees, and a radius in arcseconds. Each may also be
                a Quantity, or text such as "5arcmin".
            beside: Download the sources within 1.5 arcsec of this survey's. The default is "gama".
            archive_where: An additional ADQL condition on the archive's columns.
            cuts: Whether to download only sources that pass the cuts of D'Addona et al. (2020): ugri
                measured, and r and i between 16 and 22 mag.
            stamps: Whether to download cutouts as well as photometry.
            size: A fixed side for cutouts, in pixels. The default is 32, and more for large galaxies.
            psf: The PSF's FWHM in arcseconds, or the path of a FITS image of the PSF.
            weights: The inverse-variance map of a single image.
            columns: The catalogue files' column for each role, such as `{"name": "ID"}`.
            units: The catalogue files' unit for each role, such as `{"ra": "rad"}`.
            names_from_positions: Whether to name the catalogue files' sources by their RA and Dec.
            replace: Whether new data overwrites different data stored under the same name.

        Returns:
            The numbers of `files` loaded, and of sources `added` and `unchanged`.

        Raises:
            IngestError: If some files failed. The others are stored.
            InvalidInputError: If files are combined with an archive option.
            OddskyError: If an option is out of range, or the archive fails.
        """
        from oddsky.etl.readers.options import ImageOptions, ReadOptions

        ingester = self._create_ingester(survey, replace)
        image_options = ImageOptions.from_arguments(size, psf, weights)
        if catalogues is None and images is None:
            from oddsky.api.services.archives.kids import ingest_kids_archive, select_regions

            regions = select_regions(ingester, _as_string_tuple(tiles), cone, beside)
            return ingest_kids_archive(
                ingester, regions, cuts=cuts, where=archive_where, stamps=image_options if stamps else None
            )
        _reject_archive_options(
            tiles=tiles,
            cone=cone is not None,
            beside=beside,
            archive_where=archive_where,
            cuts=not cuts,
            stamps=not stamps,
        )
        options = ReadOptions(
            columns=columns or {}, units=units or {}, names_from_positions=names_from_positions
        )
        return ingester.load_kids(
            _as_path_list(catalogues or ()), _as_path_list(images or ()), options, image_options
        )

    @translate_database_errors()
    def ingest_images(
        self,
        paths: OneOrMorePaths,
        *,
        survey: str,
        size: int | None = None,
        psf: float | PathLike | None = None,
        weights: PathLike | None = None,
        errors: PathLike | None = None,
        pixel_scale: float | None = None,
        replace: bool = False,
    ) -> LoadReport:
        """Extract a cutout for each of a survey's sources from FITS images.

        If the survey has no catalogue, each image is loaded as a ready-made cutout, named after its file.

        Args:
            paths: FITS files, or directories to search recursively.
            survey: The survey to load into.
            size: A fixed side for cutouts, in pixels. The default is 32, and more for large galaxies.
            psf: The PSF's FWHM in arcseconds, or the path of a FITS image of the PSF. By default it is read
                from the file, or measured from the image's stars.
            weights: The inverse-variance map of a single image.
            errors: The 1-sigma error map of a single image, as an alternative to `weights`.
            pixel_scale: Arcseconds per pixel, for ready-made cutouts that have no WCS.
            replace: Whether new data overwrites different data stored under the same name.

        Returns:
            The numbers of `files` loaded, and of sources `added` and `unchanged`.

        Raises:
            IngestError: If some files failed. The others are stored.
            OddskyError: If an option is out of range, or both `weights` and `errors` are specified.
        """
        from oddsky.etl.readers.options import ImageOptions

        options = ImageOptions.from_arguments(size, psf, weights, errors, pixel_scale)
        return self._create_ingester(survey, replace).load_images(_as_path_list(paths), options)

    @translate_database_errors()
    def ingest_labels(
        self,
        paths: OneOrMorePaths,
        *,
        survey: str,
        origin: str | None = None,
        label: str | None = None,
        radius_arcsec: float = 1.0,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        replace: bool = False,
    ) -> LoadReport:
        """Label sources from an external catalogue, matching by name or else by position.

        Args:
            paths: Files, directories, or VizieR ids such as "J/A+A/624/A13".
            survey: The survey whose sources are labelled.
            origin: The name under which the view `labels` lists them. The default is the file name or id.
            label: One label for every row. By default it is read from the table.
            radius_arcsec: The maximum separation for a match by position, in arcseconds.
            columns: The column for each role, such as `{"label": "CLASS"}`.
            units: The unit for each role, such as `{"ra": "rad"}`.
            replace: Whether new labels overwrite different ones from the same origin.

        Returns:
            The number of `files` loaded and, in `added`, the number of sources labelled.

        Raises:
            IngestError: If some lists failed. The others are stored.
            InvalidInputError: If two lists would have the same origin.
        """
        from oddsky.api.services.labels import ingest_labels
        from oddsky.etl.readers.options import ReadOptions

        ingester = self._create_ingester(survey, replace)
        options = ReadOptions(columns=columns or {}, units=units or {})
        return ingest_labels(ingester, _as_path_list(paths), options, origin, label, radius_arcsec)

    @translate_database_errors()
    def count_survey_contents(self, survey: str) -> SurveyContents:
        """Count the sources and annotations that `remove` would delete.

        Args:
            survey: The survey's name.

        Returns:
            The numbers of sources, verdicts, labels, overrides and corrected redshifts.
        """
        return queries.count_survey_contents(self.connection, survey)

    @translate_database_errors()
    def remove(self, survey: str) -> PruneResult:
        """Delete a survey with its runs, labels, verdicts, exclusions and corrections. Releases are kept.

        Args:
            survey: The survey's name.

        Returns:
            The numbers of `runs`, `models` and `data` (spectra, sets of magnitudes and cutouts) deleted.
        """
        from oddsky.schema.retention import remove_survey

        queries.require_survey(self.connection, survey)
        return remove_survey(self._session.live_connection, survey)

    # Detection

    @translate_database_errors()
    def detect(
        self,
        *detectors: str,
        survey: str | None = None,
        sample: str | None = None,
        where: str | None = None,
        preset: str = "default",
        seed: int = 0,
        headline: bool = False,
        settings: Mapping[str, object] | None = None,
        scheduler: str | None = None,
    ) -> Result:
        """Train detectors, and store their scores, vectors and models.

        A detector that has too few sources is skipped with a warning.

        Args:
            *detectors: The detectors' names, such as "spectrum_urf". The default is all.
            survey: The survey to rank. The default is every survey that has the detector's modality.
            sample: The subset of sources: "all" (the default), "snr2.5", "snr5", "snr10", or a name that
                `where` defines.
            where: An SQL condition on the view `sources` that defines a new sample.
            preset: "default", or "paper" for the published settings.
            seed: The random seed, from 0 to 2**32 - 1.
            headline: Whether to make this sample and preset the ranking of `top` and the view `outliers`.
            settings: Changes to the preset, such as `{"epochs": 6}`. The runs get a derived preset name.
            scheduler: The address of a Dask scheduler on which to do the work.

        Returns:
            The new runs, as rows of the view `runs`.

        Raises:
            OddskyError: If a detector, preset or setting is invalid, or no detector has enough sources.
        """
        from oddsky.api.services import detection

        jobs = detection.plan_jobs(
            self._session.live_connection,
            detectors,
            survey=survey,
            sample=sample,
            where=where,
            preset=preset,
            seed=seed,
            headline=headline,
            settings=settings or {},
        )
        run_ids = [result.run_id for result in detection.run_jobs(self.url, jobs, scheduler)]
        return self._convert_query(queries.build_runs_query(run_ids))

    @translate_database_errors()
    def score(
        self,
        paths: OneOrMorePaths = (),
        *,
        against: str,
        k: int = 5,
        sample: str | None = None,
        preset: str | None = None,
        psf: float | PathLike | None = None,
        z: float | None = None,
        redshifts: PathLike | None = None,
        rest_frame: bool = False,
        medium: Medium | None = None,
        reader: str | None = None,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        names_from_positions: bool = False,
    ) -> Result:
        """Score new spectra, magnitudes or cutouts with a survey's stored models, without retraining.

        With `paths`, nothing is stored. Without them, the survey's stale runs are rescored and stored.

        Args:
            paths: Files, or directories to search recursively.
            against: The survey whose models are used.
            k: The number of nearest neighbours to list for each source in `paths`.
            sample: The runs' sample. The default is the headline's for `paths`, and otherwise all.
            preset: The runs' preset. The default is the headline's for `paths`, and otherwise all.
            psf: For cutouts, the PSF's FWHM in arcseconds, or the path of a FITS image of the PSF.
            z: The redshift of every spectrum.
            redshifts: A table of redshifts by spectrum name or file name.
            rest_frame: Whether the wavelengths are in the rest frame.
            medium: "air" or "vacuum", for files that do not state it.
            reader: The name of the specutils format to read with.
            columns: The column for each role, such as `{"z": "ZHELIO"}`.
            units: The unit for each role, such as `{"wavelength": "nm"}`.
            names_from_positions: Whether to name sources by their RA and Dec.

        Returns:
            A row for each new source and detector, with `name`, `detector`, `score`, `percentile` (0 to 100,
                within the survey) and `reason`; and `neighbours` with `paths`, or `rank` without.

        Raises:
            OddskyError: If the survey has no matching run, or a file cannot be read.
        """
        from oddsky.api.services import scoring
        from oddsky.etl.readers.options import ImageOptions, ReadOptions

        options = ReadOptions(
            z=z,
            rest_frame=rest_frame,
            medium=medium,
            reader=reader,
            columns=columns or {},
            units=units or {},
            names_from_positions=names_from_positions,
        )
        image_options = ImageOptions.from_arguments(psf=psf)
        query = scoring.score_sources(
            self._session, _as_path_list(paths), against, sample, preset, k, options, redshifts, image_options
        )
        return self._convert_query(query)

    @translate_database_errors()
    def evaluate(
        self,
        *detectors: str,
        survey: str | None = None,
        sample: str | None = None,
        preset: str | None = None,
        top: float = 2.0,
        count: int = 150,
        seed: int = 0,
    ) -> Result:
        """Measure the recall of runs by injecting simulated anomalies into copies of their sources.

        The results are stored in the view `evaluations`. Sources and scores are not modified.

        Args:
            *detectors: The detectors whose runs are evaluated. The default is the headline detectors.
            survey: The survey to evaluate. The default is all.
            sample: The runs' sample. The default is the headline's.
            preset: The runs' preset. The default is the headline's.
            top: An anomaly counts as recovered if it ranks in this top percentage, between 0 and 100.
            count: The number of anomalies of each type to inject, from 1 to 10,000.
            seed: The random seed of the injection.

        Returns:
            A row for each run and anomaly type (`oddity`), with the number `planted`, the fraction recovered
                (`share`, and `share_by_snr`), and the ranking's agreement with that of another seed
                (`seed_spearman`, `seed_overlap`).

        Raises:
            OddskyError: If an argument is out of range, or no run matches.
        """
        from oddsky.api.services import evaluation

        query = evaluation.evaluate_runs(
            self._session.live_connection,
            detectors,
            survey=survey,
            sample=sample,
            preset=preset,
            top_percent=top,
            count=count,
            seed=seed,
        )
        return self._convert_query(query)

    # Models and figures

    @translate_database_errors()
    def decode(
        self,
        latents: ArrayLike,
        *,
        survey: str | None = None,
        sample: str | None = None,
        preset: str | None = None,
    ) -> Table:
        """Decode latent vectors of `spectrum_vae` into rest-frame spectra.

        Args:
            latents: One vector, or an array with a vector in each row.
            survey: The run's survey. It is needed only if several surveys have such a run.
            sample: The run's sample. The default is the headline's.
            preset: The run's preset. The default is the headline's.

        Returns:
            A table of `rest_wavelength` (angstroms, in air) and `flux` (relative to a spectrum's median).
                For several vectors, each row of `flux` has an element for each.

        Raises:
            OddskyError: If no single run matches, or a vector has the wrong length or is not finite.
        """
        from oddsky.api.services import reconstruction

        return reconstruction.decode_latents(self.connection, latents, survey, sample, preset)

    @translate_database_errors()
    def reconstruct(
        self,
        name: str,
        *,
        detector: str | None = None,
        survey: str | None = None,
        sample: str | None = None,
        preset: str | None = None,
    ) -> Table:
        """Return a source's spectrum or cutout with a detector's model of it and the residual.

        Args:
            name: The source's name.
            detector: "spectrum_residual", "spectrum_vae", "image_residual" or "image_dca". The default is
                the first of these that has a run and suits the source's data.
            survey: The source's survey. It is needed only if several surveys have the name.
            sample: The run's sample. The default is the headline's.
            preset: The run's preset. The default is the headline's.

        Returns:
            For a spectrum, a table of `wavelength` (observed, in angstroms), `flux`, `error`, `model` and
                `residual`. For a cutout, a table whose columns `pixels`, `model` and `residual` are images.
                Fluxes are in the data's unit.

        Raises:
            NotFoundError: If the source does not exist.
            OddskyError: If no run matches, or the detector cannot model this source.
        """
        from oddsky.api.services import reconstruction

        return reconstruction.reconstruct_source(self.connection, name, detector, survey, sample, preset)

    @translate_database_errors()
    def show(self, name: str, *, survey: str | None = None, path: PathLike | None = None) -> Figure:
        """Plot a source's spectrum, cutout and magnitudes, with models, residuals and scores.

        Args:
            name: The source's name.
            survey: The source's survey. It is needed only if several surveys have the name.
            path: A .png, .pdf or .svg file to save the figure to.

        Returns:
            The matplotlib figure, which a notebook displays.

        Raises:
            NotFoundError: If the source does not exist.
            OddskyError: If `path` has another suffix, or its directory does not exist.
        """
        from oddsky.api.plotting.source import plot_source
        from oddsky.etl.writers.table_files import require_writable

        if path:
            require_writable(Path(path), FIGURE_SUFFIXES)
        figure = plot_source(self.connection, queries.resolve_survey(self.connection, name, survey), name)
        if path:
            with write_atomically(Path(path)) as temporary_path:
                figure.savefig(temporary_path)
        return figure

    @translate_database_errors()
    def report(
        self,
        path: PathLike = "report.html",
        *,
        survey: str | None = None,
        sample: str | None = None,
        preset: str | None = None,
    ) -> Path:
        """Write a self-contained HTML report with the papers' figures for this catalogue.

        Args:
            path: The .html file to write.
            survey: The survey to report on. The default is all.
            sample: The runs' sample. The default is the headline's.
            preset: The runs' preset. The default is the headline's.

        Returns:
            The file's path.

        Raises:
            OddskyError: If no run matches, or `path` has another suffix or no existing directory.
        """
        from oddsky.api.plotting.report import render_report
        from oddsky.etl.writers.table_files import require_writable

        output_path = Path(path)
        require_writable(output_path, REPORT_SUFFIXES)
        queries.require_survey(self.connection, survey)
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_text(render_report(self._session, survey, sample, preset), "utf-8")
        return output_path

    # Annotation

    @translate_database_errors()
    def flag(
        self,
        *names: str,
        listed: PathLike | None = None,
        exclude: bool = False,
        clear: str | None = None,
        z: float | None = None,
        undo: bool = False,
        note: str | None = None,
        survey: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> Result:
        """List sources' flags, optionally after excluding them, overruling a flag or correcting a redshift.

        Changes persist through later runs and ingests. An exclusion takes effect at once; call `score`
        without paths to update the ranks. Use at most one of `exclude`, `clear` and `undo`.

        Args:
            *names: The names of existing sources of one survey.
            listed: A file that lists the sources, in place of `names`. It may name sources that are
                ingested later.
            exclude: Whether to exclude the sources from every ranking.
            clear: An automatic flag to overrule, such as "fringing", or "all".
            z: The corrected redshift of a single source, between -0.01 and 20.
            undo: Whether to delete the sources' exclusions, overruled flags and corrected redshifts.
            note: A note to store with `exclude`, `clear` or `z`. Releases omit notes by default.
            survey: The sources' survey. It is needed only if the names do not identify it.
            columns: The list's column for each role, such as `{"exclude": "junk"}`.

        Returns:
            The flags after any change, as a table of `name`, `flag`, `value`, `modality`, `excludes`,
                `reason` and `note`.

        Raises:
            InvalidInputError: If the arguments conflict or are out of range. Nothing is changed.
            NotFoundError: If a named source does not exist.
        """
        if names and listed:
            raise InvalidInputError(f"Names cannot be combined with listed={str(listed)!r}. Omit either.")
        if listed:
            sources = self._read_source_list(listed, survey, columns)
        else:
            sources = flags.SourceList.from_names(self.connection, names, survey)
        update = flags.FlagUpdate(exclude=exclude, clear=clear, z=z, undo=undo, note=note)
        flags.apply_flag_update(self.connection, sources, update)
        return self._convert_query(flags.build_flags_query(sources))

    @translate_database_errors()
    def score_flags(
        self, against: PathLike, *, survey: str | None = None, columns: Mapping[str, str] | None = None
    ) -> Result:
        """Measure the recall of the automatic flags against a list of known faults.

        Args:
            against: A file that lists faulty sources, optionally with the type of each fault.
            survey: The sources' survey. It is needed only if the names do not identify it.
            columns: The list's column for each role, such as `{"name": "SPECID"}`.

        Returns:
            A row for each `type`, with the numbers `listed`, `in_survey`, `flagged` and `excluded`, the
                fraction flagged (`share`) and the most frequent flag (`usual_flag`). The last row is for
                the sources that are not listed.

        Raises:
            InvalidInputError: If `survey` is needed.
            OddskyError: If the file cannot be read.
        """
        return self._convert_query(flags.build_recall_query(self._read_source_list(against, survey, columns)))

    @translate_database_errors()
    def simbad(
        self,
        n: int = 100,
        *,
        survey: str | None = None,
        modality: str | None = None,
        radius_arcsec: float = 3.0,
        again: bool = False,
    ) -> Result:
        """Look up the most anomalous sources in SIMBAD, and store the matches in the view `literature`.

        Args:
            n: The number of sources from each headline ranking.
            survey: The survey to look up. The default is all.
            modality: "spectrum", "photometry" or "image". The default is all.
            radius_arcsec: The search radius, in arcseconds.
            again: Whether to repeat the lookup of sources that have a stored result for this radius.

        Returns:
            A table of `survey`, `modality`, `rank`, `name` and `in_simbad`, with the nearest object's
                `simbad_id`, `simbad_type`, number of `papers` and `separation_arcsec`.

        Raises:
            OddskyError: If `modality` or the radius is invalid, or SIMBAD fails.
        """
        from oddsky.api.services.archives.simbad import query_simbad

        query = query_simbad(self._session.live_connection, n, survey, modality, radius_arcsec, again=again)
        return self._convert_query(query)

    @translate_database_errors()
    def verdict(
        self,
        name: str,
        verdict: str | None = None,
        *,
        tag: str | None = None,
        note: str | None = None,
        author: str | None = None,
        undo: bool = False,
        survey: str | None = None,
    ) -> Result:
        """List a source's verdicts, optionally after recording or withdrawing one.

        Each author's latest verdict is the current one. Verdicts affect `propose`, and never a score.

        Args:
            name: The source's name.
            verdict: "interesting", "ordinary" or "artefact".
            tag: A short classification, such as "lens", of at most 200 characters.
            note: Free text of at most 10,000 characters.
            author: The verdict's author. The default is ODDSKY_AUTHOR, or else the login name.
            undo: Whether to withdraw the author's current verdict.
            survey: The source's survey. It is needed only if several surveys have the name.

        Returns:
            The history, latest first, as a table of `name`, `verdict`, `tag`, `author`, `noted_at` and
                `note`. A withdrawal has no `verdict`.

        Raises:
            InvalidInputError: If the verdict is unknown, the arguments conflict, or a text is too long.
            NotFoundError: If the source does not exist.
        """
        verdicts.record_verdict(
            self.connection, name, verdict, undo=undo, survey=survey, tag=tag, note=note, author=author
        )
        return self._convert_query(verdicts.build_history_query(self.connection, name, survey))

    @translate_database_errors()
    def propose(
        self,
        n: int = 10,
        *,
        survey: str | None = None,
        modality: str | None = None,
        tag: str | None = None,
        author: str | None = None,
    ) -> Result:
        """List the sources to inspect next: those without a verdict that most resemble the interesting ones.

        Without any verdicts, the order is that of `top`.

        Args:
            n: The number of sources from each headline ranking.
            survey: The survey to list. The default is all.
            modality: "spectrum", "photometry" or "image". The default is all.
            tag: Count only interesting verdicts with this tag as relevant.
            author: Use only this author's verdicts.

        Returns:
            The columns of `top`, and `turn`, the position in the proposed order.

        Raises:
            InvalidInputError: If `modality` is unknown.
        """
        query = verdicts.build_proposals_query(self.connection, n, survey, modality, tag, author)
        return self._convert_query(query)

    # Releases

    @translate_database_errors()
    def releases(self) -> Result:
        """List the releases, oldest first. A catalogue opened on a release lists only that one.

        Returns:
            A table of `release`, `title`, `created_at`, `surveys`, `doi` and `checksum`.
        """
        return self._convert_query(queries.build_releases_query())

    @translate_database_errors()
    def create_release(
        self,
        name: str,
        *,
        surveys: str | Sequence[str] = (),
        title: str | None = None,
        authors: str | Sequence[str] = (),
        licence: str | None = None,
        doi: str | None = None,
        acknowledgements: str | Sequence[str] = (),
        with_verdicts: bool = False,
    ) -> dict[str, Any]:
        """Create a release: an immutable snapshot of the catalogue that a paper can cite.

        Args:
            name: The name of its schema, such as "dr1": up to 40 lower-case letters, digits and underscores.
            surveys: The surveys to include. The default is all.
            title: Its title.
            authors: Its authors.
            licence: Its licence, such as "CC-BY-4.0".
            doi: A DOI that you have reserved for it.
            acknowledgements: Text to add to the acknowledgements that the known archives require.
            with_verdicts: Whether to include verdicts and notes.

        Returns:
            The manifest. Its entry `checksum` identifies the release's content.

        Raises:
            CatalogueStateError: If the catalogue is empty, or a run is stale.
            OddskyError: If `name` is invalid or in use.
        """
        from oddsky.api.services.releases import create_release
        from oddsky.schema.releases.manifest import Credits

        credits = Credits(
            title or f"oddsky release {name[:MAX_NAME_LENGTH_IN_TITLE]!r}",
            _as_string_tuple(authors),
            licence,
            doi,
            _as_string_tuple(acknowledgements),
        )
        manifest = create_release(
            self._session.live_connection,
            name,
            _as_string_tuple(surveys),
            credits,
            with_verdicts=with_verdicts,
        )
        return manifest.entries

    @translate_database_errors()
    def verify_release(self, release: str | PathLike) -> dict[str, Any]:
        """Check that a release, or an exported copy of one, has not changed since it was created.

        Args:
            release: A release's name, or the directory of an export. A string that is both means the release.

        Returns:
            The manifest.

        Raises:
            NotFoundError: If there is no such release.
            VerificationError: If anything has changed. The message lists the differences.
        """
        from oddsky.api.services.releases import has_release, verify_bundle, verify_release

        if isinstance(release, str):
            is_directory = release != "" and Path(release).expanduser().is_dir()
            if not is_directory or has_release(self.connection, release):
                return verify_release(self.connection, release).entries
        return verify_bundle(Path(release).expanduser()).manifest.entries

    @translate_database_errors()
    def diff_releases(self, old: str, new: str = "live", *, top: int = 100, summary: bool = False) -> Result:
        """List the changes between two releases, or between a release and the live catalogue.

        Args:
            old: The earlier release's name.
            new: The later release's name, or "live".
            top: Report sources that enter or leave this many leading ranks.
            summary: Whether to count the changes of each type in place of listing them.

        Returns:
            A table of `survey`, `change`, `subject`, `name`, `before` and `after`. With `summary`, the last
                three are replaced by the number of `sources` and a `detail`.

        Raises:
            NotFoundError: If a release does not exist.
        """
        return self._convert_query(queries.build_release_diff_query(old, new, top, summary=summary))

    @translate_database_errors()
    def export_release(
        self,
        name: str,
        path: PathLike,
        *,
        formats: str | Sequence[str] = DEFAULT_EXPORT_FORMATS,
        pixels: bool = False,
        with_notes: bool = False,
    ) -> Path:
        """Write a release as files, with a ReadMe, its manifest and checksums.

        Args:
            name: The release's name.
            path: The directory to create.
            formats: Any of "fits", "votable" and "csv". Parquet is always written.
            pixels: Whether to include spectra and cutouts.
            with_notes: Whether to export a release that was created without notes, but in which an earlier
                version of oddsky stored a list's comments as flag names.

        Returns:
            The directory's absolute path.

        Raises:
            CatalogueStateError: If `with_notes` is needed.
            NotFoundError: If the release does not exist.
            OddskyError: If a format is unknown, or `path` is in use.
        """
        from oddsky.api.services.releases import export_release

        output_directory = Path(path).expanduser().resolve()
        export_release(
            self.connection,
            name,
            output_directory,
            _as_string_tuple(formats),
            with_pixels=pixels,
            with_notes=with_notes,
        )
        return output_directory

    @translate_database_errors()
    def import_release(self, path: PathLike, *, name: str | None = None) -> dict[str, Any]:
        """Verify an exported release, and load it into the database. The live catalogue is not modified.

        Args:
            path: The directory that `export_release` wrote.
            name: The name to give the release. The default is its original name.

        Returns:
            The manifest.

        Raises:
            VerificationError: If the files differ from their checksums or the manifest.
            OddskyError: If the name is invalid or in use, or `path` is not an exported release.
        """
        from oddsky.api.services.releases import import_release

        return import_release(self._session.live_connection, Path(path).expanduser(), name).entries

    @translate_database_errors()
    def drop_release(self, name: str) -> None:
        """Delete a release. Call `prune` afterwards to delete the pixels and models that only it used.

        Args:
            name: The release's name.

        Raises:
            NotFoundError: If the release does not exist.
            OddskyError: If a query is reading it, or one of your views depends on it.
        """
        from oddsky.schema.releases.release_schema import ReleaseSchema

        ReleaseSchema(self._session.live_connection, name).drop()

    @translate_database_errors()
    def prune(self) -> PruneResult:
        """Delete superseded runs, and the models and pixels that no source, run or release refers to.

        Returns:
            The numbers of `runs`, `models` and `data` (spectra, sets of magnitudes and cutouts) deleted.
        """
        from oddsky.schema.retention import prune_catalogue

        return prune_catalogue(self._session.live_connection)

    def _convert_query(self, query: Query) -> Result:
        return self._converter(self.connection, query)

    def _create_ingester(self, survey: str, replace: bool) -> Ingester:
        from oddsky.api.services.ingest import Ingester

        return Ingester(self._session.live_connection, survey, replace)

    def _read_source_list(
        self, path: PathLike, survey: str | None, columns: Mapping[str, str] | None
    ) -> flags.SourceList:
        return flags.SourceList.from_file(self.connection, Path(path).expanduser(), survey, columns or {})


def _as_path_list(paths: OneOrMorePaths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _as_string_tuple(values: str | Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def _reject_archive_options(**options: object) -> None:
    """Raise InvalidInputError if any of `options`, which apply only to downloads, is set."""
    names = [name for name, value in options.items() if value]
    if names:
        raise InvalidInputError(
            f"Files cannot be combined with archive options, got {', '.join(names)}. "
            "Specify files or archive options, and not both."
        )
