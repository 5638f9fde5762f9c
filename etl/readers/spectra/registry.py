"""The registry of spectrum file formats.

To add a format, write a module in this package that defines `FORMAT = SpectrumFormat(...)`, and add the
module's name to FORMAT_MODULES. A file that matches no format is read as a table or by specutils.
"""

from importlib import import_module

from oddsky.etl.readers.spectra.base import SpectrumFormat

# The first match is used. Formats that are identified without astropy come first, because they are faster.
FORMAT_MODULES = (
    "gama",
    "sdss",
    "desi",
    "aat_field",
)
SPECTRUM_FORMATS: tuple[SpectrumFormat, ...] = tuple(
    import_module(f"{__package__}.{module_name}").FORMAT for module_name in FORMAT_MODULES
)
