"""Parsing of informal unit strings from column names, unit rows and headers."""

import re
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from astropy import units

# Keys are in lower case; values are strings that astropy parses.
UNIT_ALIASES = {
    **dict.fromkeys(("a", "aa", "ang", "angs", "angstrom", "angstroms", "å"), "Angstrom"),
    **dict.fromkeys(("nm", "nanometer", "nanometers", "nanometre", "nanometres"), "nm"),
    **dict.fromkeys(("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "micron", "microns"), "um"),
    **dict.fromkeys(("deg", "degree", "degrees", "dms", "d:m:s", "dd:mm:ss"), "deg"),
    **dict.fromkeys(("hourangle", "hour", "hours", "hms", "h:m:s", "hh:mm:ss"), "hourangle"),
    **dict.fromkeys(("rad", "radian", "radians"), "rad"),
    **dict.fromkeys(("nmgy", "nanomaggy", "nanomaggies"), "3.631 uJy"),
    **dict.fromkeys(("ab", "abmag", "ab mag"), "mag"),
    **dict.fromkeys(("microjy", "mujy", "\N{MICRO SIGN}jy", "\N{GREEK SMALL LETTER MU}jy"), "uJy"),
    **{"jy": "Jy", "ujy": "uJy", "njy": "nJy", "hz": "Hz", "counts": "ct"},
}
COORDINATE_FRAMES = ("j2000", "j2000.0", "icrs")
ANGSTROM_PATTERN = re.compile(r"\b(A|Å|Ang|Angs|Angstroms)\b")
# A letter that is not the exponent marker of a number.
UNIT_LETTER_PATTERN = re.compile(r"(?![eE][-+]?\d)[^\W\d]")
BRACKETED_UNIT_PATTERN = re.compile(r"(?P<base_name>.+?)\s*[(\[](?P<unit>.+)[)\]]")
SUFFIXED_UNIT_PATTERN = re.compile(r"(?P<base_name>.+)[_ /](?P<unit>\w{2,})")


class NameAndUnit(NamedTuple):
    """A column name split into its base name and any unit that it contains."""

    base_name: str
    unit: str | None


@lru_cache(maxsize=1024)
def parse_unit(text: str | None) -> Any:
    """Return the astropy unit that `text` names, or None if it is missing, a number or not a unit."""
    text = (text or "").strip(' "[]')
    text = UNIT_ALIASES.get(text.lower()) or ANGSTROM_PATTERN.sub("Angstrom", text)
    if text == "mjy":  # not in UNIT_ALIASES, which ignores case, because MJy is another unit
        text = "mJy"
    if not UNIT_LETTER_PATTERN.search(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return units.Unit(text.replace("ergs", "erg"))
    except (ValueError, TypeError):
        return None


def split_unit(column_name: str) -> NameAndUnit:
    """Split a `column_name` such as `Wavelength (nm)` or `flux_uJy` into its base name and its unit."""
    if match := BRACKETED_UNIT_PATTERN.fullmatch(column_name):
        if match["unit"].lower() in COORDINATE_FRAMES:
            return NameAndUnit(match["base_name"], None)
        if parse_unit(match["unit"]) is not None:
            return NameAndUnit(match["base_name"], match["unit"])
    if match := SUFFIXED_UNIT_PATTERN.fullmatch(column_name):
        if match["unit"].lower() == "mjy":
            return NameAndUnit(match["base_name"], "mJy")
        if match["unit"].lower() in UNIT_ALIASES:
            return NameAndUnit(match["base_name"], match["unit"])
    return NameAndUnit(column_name, None)


def is_unit_row(cells: list[str]) -> bool:
    """Return whether each of `cells` is a unit, a horizontal rule or empty."""
    return all(not cell.strip("#-=") or parse_unit(cell.strip("#()")) is not None for cell in cells)
