"""The error of a partly failed ingest. It is separate from the ingest service, which loads NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oddsky.schema.exceptions import OddskyError

if TYPE_CHECKING:
    from oddsky.etl.loading.loader import LoadReport


class IngestError(OddskyError):
    """Some files could not be loaded. All the others were stored.

    Attributes:
        report: The counts of loaded files and sources, and in `failures` a message for each failed file.
    """

    def __init__(self, report: LoadReport) -> None:
        message = "\n".join(report.failures)
        if report.files == 1:
            message += " (1 other was loaded.)"
        elif report.files > 1:
            message += f" ({report.files:,} others were loaded.)"
        super().__init__(message)
        self.report = report
