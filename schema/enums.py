"""The fixed sets of values that columns hold. Importing this module loads no heavy library."""

from enum import StrEnum, auto
from typing import Literal, get_args

Modality = Literal["spectrum", "photometry", "image"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)


class FlagType(StrEnum):
    """The faults that screening reports. Each value is the member's name in lower case."""

    FRINGING = auto()
    BAD_SPLICE = auto()
    SKY_RESIDUAL = auto()
    COSMIC_RAY = auto()
    BAD_DATA = auto()
    BAD_REDSHIFT = auto()
    STAR = auto()
    LOW_COVERAGE = auto()
    FIELD_FAULT = auto()
    FIBRE_FAULT = auto()
    MASK_BITS = auto()
    SATURATION = auto()
    TRAIL = auto()
    HOT_COLUMN = auto()
    EDGE = auto()


FLAGS = tuple(flag.value for flag in FlagType)
GROUPS = (
    "broad-line", "quasar", "extreme emission", "BPT outlier", "post-starburst", "double-peaked",
    "unusual line", "blend", "odd continuum",
)  # fmt: skip
