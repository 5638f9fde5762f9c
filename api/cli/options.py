"""Declarations and parsing of the options that several commands have in common."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from oddsky.schema.enums import MODALITIES


class OutputFormat(StrEnum):
    """The formats in which a result can be printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


# Output
FormatOption = Annotated[OutputFormat, typer.Option("--format", help="Format of the printed result.")]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write the result to a .csv, .ecsv, .fits, .vot or .parquet file."),
]

# Selection of sources and runs
ReleaseOption = Annotated[str | None, typer.Option(help="Read this release instead of the live catalogue.")]
SourceNameArgument = Annotated[str, typer.Argument(help="Name of the source.")]
SourceSurveyOption = Annotated[
    str | None, typer.Option("--survey", help="Survey of the source, if its name is in several surveys.")
]
SurveyFilterOption = Annotated[str | None, typer.Option("--survey", help="Use only this survey.")]
ModalityFilterOption = Annotated[
    str | None, typer.Option(help=f"Use only this modality: {', '.join(MODALITIES)}.")
]
SampleFilterOption = Annotated[
    str | None, typer.Option("--sample", help="Use the runs on this sample. Default: the headline's sample.")
]
PresetFilterOption = Annotated[
    str | None, typer.Option("--preset", help="Use the runs of this preset. Default: the headline's preset.")
]
WhereOption = Annotated[
    str | None, typer.Option(help="SQL condition on the view sources, such as 'z > 0.2'.")
]
RankingLimitOption = Annotated[
    int, typer.Option("--limit", "-n", min=1, help="Number of sources from each ranking.")
]

# Reading of files
ColumnOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="Column for a role, such as z=ZHELIO. Repeatable."),
]
UnitOption = Annotated[
    list[str] | None,
    typer.Option("--unit", metavar="ROLE=UNIT", help="Unit of a column, such as wavelength=nm. Repeatable."),
]
NamesFromPositionsOption = Annotated[
    bool, typer.Option("--names-from-positions", help="Name sources by their RA and Dec.")
]
RedshiftOption = Annotated[float | None, typer.Option("--z", help="Redshift of every spectrum.")]
RedshiftTableOption = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="Table of redshifts by spectrum name or file name.")
]
RestFrameOption = Annotated[bool, typer.Option("--rest-frame", help="The wavelengths are in the rest frame.")]
MediumOption = Annotated[
    Literal["air", "vacuum"] | None,
    typer.Option(help="Wavelength medium, for files that do not state it. Default: air."),
]
ReaderOption = Annotated[str | None, typer.Option(metavar="FORMAT", help="specutils format to read with.")]
PsfOption = Annotated[
    str | None, typer.Option(metavar="FWHM|FILE", help="FWHM of the PSF in arcseconds, or its FITS image.")
]

# Other
SeedOption = Annotated[int, typer.Option(min=0, help="Random seed. The same seed gives the same results.")]
KidsSourceCountOption = Annotated[
    int | None,
    typer.Option("--sources", min=1, help="Number of KiDS sources. Default: three for each spectrum."),
]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]


def parse_assignments(assignments: list[str] | None, option_name: str) -> dict[str, str]:
    """Parse the values of a repeatable KEY=VALUE option into a dictionary.

    Args:
        assignments: The option's values, or None if it was not used.
        option_name: The option, such as "--column", for the error message.

    Raises:
        typer.BadParameter: If a key or a value is missing.
    """
    values = {}
    for assignment in assignments or ():
        key, _, value = assignment.partition("=")
        if not (key and value):
            raise typer.BadParameter(f"expected KEY=VALUE, got {assignment!r}", param_hint=option_name)
        values[key.strip()] = value.strip()
    return values
