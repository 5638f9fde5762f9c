"""The interface that a spectrum file format implements."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from oddsky.etl.readers.discovery import FITS_SUFFIXES
from oddsky.etl.readers.fits_parser import Hdu, read_hdus
from oddsky.etl.readers.options import ReadOptions
from oddsky.schema.records import Source


class SpectrumFile:
    """A context manager for a file under identification. All formats share its lazily parsed FITS headers.

    Attributes:
        path: The file's path.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unparsed_hdus = read_hdus(path)
        self._parsed_hdus: list[Hdu] = []
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    def find_hdu(self, index: int) -> Hdu | None:
        """Return HDU number `index` from the minimal FITS parser, or None if the file has fewer HDUs."""
        missing_count = max(index + 1 - len(self._parsed_hdus), 0)
        self._parsed_hdus.extend(islice(self._unparsed_hdus, missing_count))
        return self._parsed_hdus[index] if index < len(self._parsed_hdus) else None

    def require_hdu(self, index: int) -> Hdu:
        """Return HDU number `index` as `find_hdu` does, but raise ValueError if there is none."""
        hdu = self.find_hdu(index)
        if hdu is None:
            raise ValueError(f"the file has no HDU {index}. Download it again")
        return hdu

    @cached_property
    def hdu_list(self) -> Any:
        """The file as an astropy HDUList, which is slower to obtain. It is closed with the context."""
        # `oddsky ingest gama` imports this module, and does not need astropy.
        from oddsky.etl.readers.fits import open_fits
        from oddsky.etl.readers.tables.formats import require_size_within_limit

        require_size_within_limit(self.path)
        return self._exit_stack.enter_context(open_fits(self.path))


@dataclass(frozen=True)
class SpectrumFormat:
    """A spectrum file format. Its module defines one as `FORMAT`, and is listed in `registry.py`.

    Attributes:
        matches: Returns whether a file has this format.
        read: Returns the sources in a matching file, or raises ValueError. The file's context ends when it
            returns, so a reader that yields lazily must open `file.path` itself.
        suffixes: The format suffixes of the files that are passed to `matches`.
        is_auxiliary_file: Returns whether a path accompanies this format's spectra and holds none itself.
        overrides_image: Whether a matching FITS image is a spectrum even where a cutout is acceptable.
    """

    matches: Callable[[SpectrumFile], bool]
    read: Callable[[SpectrumFile, ReadOptions], Iterable[Source]]
    suffixes: tuple[str, ...] = FITS_SUFFIXES
    is_auxiliary_file: Callable[[Path], bool] | None = None
    overrides_image: bool = False
