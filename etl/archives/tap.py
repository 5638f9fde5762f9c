"""A client for the Table Access Protocol (TAP), built on pyvo."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from astropy.table import Table
from pyvo.dal import TAPService

from oddsky.etl.archives.http import RETRYABLE_ERRORS, RetryingSession
from oddsky.etl.archives.pagination import PaginatedQuery

JOB_TIMEOUT_SECONDS = 3_600


@dataclass(frozen=True)
class TapClient:
    """Runs ADQL on one TAP service.

    Attributes:
        session: Sends the requests.
        url: The service's base URL.
        use_async: Whether to submit jobs, for a service that ends synchronous queries after a minute.
    """

    session: RetryingSession
    url: str
    use_async: bool = False

    def run_query(self, query: str, max_rows: int) -> Table:
        """Return at most `max_rows` rows of `query`. Only a PaginatedQuery detects truncation."""
        service = TAPService(self.url, session=self.session)
        with warnings.catch_warnings(action="ignore"):  # pyvo warns of overflow and nonconforming VOTables
            if not self.use_async:
                return service.run_sync(query, maxrec=max_rows).to_table()
            job = service.submit_job(query, maxrec=max_rows)
            try:
                job.run().wait(timeout=JOB_TIMEOUT_SECONDS).raise_if_error()
                return job.fetch_result().to_table()
            finally:
                with suppress(*RETRYABLE_ERRORS):  # a failed cleanup must not discard the result
                    job.delete()

    def build_query(
        self, table: str, key_column: str, columns: tuple[str, ...], where: str
    ) -> PaginatedQuery:
        """Return a paginated query on this service. The arguments are PaginatedQuery's attributes."""
        return PaginatedQuery(self.session, self.run_query, table, key_column, columns, where)
