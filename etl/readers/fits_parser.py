"""A minimal FITS parser for single-spectrum files, which decodes only the requested cards and columns.

`oddsky ingest gama` of 1,500 files takes 1.7 CPU-seconds with it, and 3.7 with astropy.io.fits.
A survey has 100,000 such files or more. All other FITS data is read with astropy.
"""

import bz2
import gzip
import lzma
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsky.schema.records import Floats

MAX_FILE_BYTES = 32 * 2**20
KEYWORD_BYTES = 8
CARD_BYTES = 80
BLOCK_BYTES = 2880
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
CARD_VALUE_PATTERN = re.compile(r"=\s*(?:'(?P<quoted>(?:[^']|'')*)'|(?P<unquoted>[^/]*))")
TFORM_PATTERN = re.compile(r"(?P<repeat>\d*)(?P<code>[LABIJKED])")
TFORM_DTYPES = {"L": "S1", "A": "S1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}


def require_fits_signature(first_card: bytes) -> None:
    """Raise ValueError unless `first_card`, the start of a file, is a SIMPLE card."""
    if not first_card:
        raise ValueError("the file is empty. Download it again")
    if not first_card.startswith(b"SIMPLE  ="):
        raise ValueError(f"this is not a FITS file: it begins with {first_card[:20]!r}")


def require_file_length(actual_bytes: int, expected_bytes: int) -> None:
    """Raise ValueError if a file's `actual_bytes` are fewer than the `expected_bytes` of its headers."""
    if actual_bytes < expected_bytes:
        raise ValueError(
            f"the file ends after {actual_bytes:,} of {expected_bytes:,} bytes. Download it again"
        )


class Hdu:
    """One header and its data.

    Attributes:
        shape: The axis lengths, in NumPy's order.
        end_offset: The byte offset of the next HDU.
    """

    def __init__(self, content: bytes, start_offset: int) -> None:
        """Index the header at byte `start_offset` of `content`; raise ValueError if it is invalid."""
        self._content = content
        self._value_offsets: dict[bytes, int] = {}
        for card_offset in range(start_offset, len(content) - CARD_BYTES + 1, CARD_BYTES):
            value_offset = card_offset + KEYWORD_BYTES
            keyword = content[card_offset:value_offset]
            if keyword == b"END     ":
                break
            self._value_offsets[keyword] = value_offset
        else:
            raise ValueError(
                f"the file ends inside a header, after {len(content):,} bytes. Download it again"
            )
        axis_count = self.require_value("NAXIS", int)
        self.shape = tuple(self.require_value(f"NAXIS{axis}", int) for axis in range(axis_count, 0, -1))
        element_bytes = abs(self.require_value("BITPIX", int)) // 8
        element_count = math.prod(self.shape) if self.shape else 0
        heap_bytes = self.get_value("PCOUNT", int) or 0
        self._data_bytes = element_bytes * element_count + heap_bytes
        self._data_offset = _round_up_to_block(card_offset + 1)
        self.end_offset = self._data_offset + _round_up_to_block(abs(self._data_bytes))

    def get_value(self, keyword: str, value_type: type) -> Any:
        """Return a card's value, or None if the card is absent or blank.

        Args:
            keyword: The card's keyword, in upper case.
            value_type: str, int, float or bool.

        Raises:
            ValueError: If the value cannot be converted to `value_type`.
        """
        text = self._get_value_text(keyword)
        if not text:
            return None
        if value_type is str:
            return text
        try:
            if value_type is bool:
                return text == "T" if text in ("T", "F") else bool(int(text))
            number = float(text.replace("D", "E"))
            if value_type is float:
                return number
            # A float cannot hold a long integer exactly.
            return int(text) if text.isdigit() else int(number)
        except (ValueError, OverflowError):
            raise ValueError(f"header keyword {keyword} must be a number, got {text!r}") from None

    def require_value(self, keyword: str, value_type: type) -> Any:
        """Return a card's value as `get_value` does, but raise ValueError if there is none."""
        value = self.get_value(keyword, value_type)
        if value is None:
            raise ValueError(f"the header has no {keyword}")
        return value

    def read_image(self) -> Floats:
        """Return a big-endian view of the pixels; raise ValueError unless they are unscaled floats."""
        bitpix = self.require_value("BITPIX", int)
        bscale, bzero = self.get_value("BSCALE", float), self.get_value("BZERO", float)
        if bitpix > 0 or bscale not in (None, 1) or bzero:
            raise ValueError(
                f"the pixels must be unscaled floats, got BITPIX={bitpix}, BSCALE={bscale}, BZERO={bzero}"
            )
        return np.frombuffer(self._get_data(), f">f{-bitpix // 8}").reshape(self.shape)

    def read_columns(self, *column_names: str) -> dict[str, NDArray[Any]]:
        """Return the scalar and string columns of a binary table that have the lower-case `column_names`.

        A column is omitted if it is absent, holds arrays, or follows a column of an unsupported type.
        """
        columns: dict[str, NDArray[Any]] = {}
        byte_offset = 0
        for column_number in range(1, 1 + (self.get_value("TFIELDS", int) or 0)):
            tform = TFORM_PATTERN.fullmatch(self.require_value(f"TFORM{column_number}", str))
            if not tform or len(columns) == len(column_names):
                break
            repeat_count = int(tform["repeat"] or 1)
            element_dtype = np.dtype(TFORM_DTYPES[tform["code"]])
            is_string = tform["code"] == "A"
            name = (self.get_value(f"TTYPE{column_number}", str) or "").lower()
            if name in column_names and repeat_count and (repeat_count == 1 or is_string):
                cell_dtype = np.dtype(f"S{repeat_count}") if is_string else element_dtype
                row_count, row_bytes = self.shape[:2]
                row_dtype = np.dtype(
                    {
                        "names": [name],
                        "formats": [cell_dtype],
                        "offsets": [byte_offset],
                        "itemsize": row_bytes,
                    }
                )
                columns[name] = np.frombuffer(self._get_data(), row_dtype, row_count)[name]
            byte_offset += repeat_count * element_dtype.itemsize
        return columns

    def _get_value_text(self, keyword: str) -> str:
        value_offset = self._value_offsets.get(keyword.encode().ljust(KEYWORD_BYTES))
        if value_offset is None:
            return ""
        value_field = self._content[value_offset : value_offset + CARD_BYTES - KEYWORD_BYTES]
        match = CARD_VALUE_PATTERN.match(value_field.decode("latin-1"))
        if not match:
            return ""
        return (match["unquoted"] or (match["quoted"] or "").replace("''", "'")).strip()

    def _get_data(self) -> memoryview:
        data_end = self._data_offset + self._data_bytes
        if data_end > MAX_FILE_BYTES:
            raise ValueError(
                f"the data ends at byte {data_end:,}, "
                f"over the limit of {MAX_FILE_BYTES // 2**20} MiB for a single spectrum"
            )
        require_file_length(len(self._content), data_end)
        return memoryview(self._content)[self._data_offset : data_end]


def read_hdus(path: Path) -> Iterator[Hdu]:
    """Yield the HDUs that start within the first MAX_FILE_BYTES of the file at `path`, once decompressed.

    Raises:
        ValueError: If the file is empty, is not FITS, or ends inside a header.
    """
    if open_compressed := DECOMPRESSORS.get(path.suffix.lower()):
        with open_compressed(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES)
    else:
        with path.open("rb") as file:
            # read() allocates the requested size, even if the file is shorter.
            content = file.read(min(path.stat().st_size, MAX_FILE_BYTES))
    require_fits_signature(content[:CARD_BYTES])
    hdu = Hdu(content, 0)
    yield hdu
    while content.startswith(b"XTENSION", hdu.end_offset):
        hdu = Hdu(content, hdu.end_offset)
        yield hdu


def _round_up_to_block(byte_count: int) -> int:
    return (byte_count + BLOCK_BYTES - 1) // BLOCK_BYTES * BLOCK_BYTES
