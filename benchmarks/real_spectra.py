"""Real spectra, in the rest frame and on one grid, from which a simulated GAMA sample is mixed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from astropy.io import fits

from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra
from oddsky.etl.readers.spectra.gama import read_gama
from oddsky.schema.records import Source
from oddsky.schema.spectral_lines import vacuum_to_air

REST_WAVELENGTH = np.exp(np.arange(np.log(2000), np.log(9200), 1.5e-4))
EXTREME_STARBURSTS = ("UGCA_166", "UGCA_410", "UGC_06850", "UM_461", "Mrk_0475", "Mrk_1450", "Mrk_0930")
MIN_SNR = 15
GAMA_SKY_ROW = 4
ANOMALOUS_CLASSES = ("broad-line-agn", "post-starburst", "QSO")


def resample_to_grid(wavelength: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """Return `flux` on REST_WAVELENGTH in units of its value near 5500 A, with NaN beyond its ends."""
    valid = np.isfinite(flux)
    rest_flux = np.interp(REST_WAVELENGTH, wavelength[valid], flux[valid], np.nan, np.nan)
    return rest_flux / np.nanmedian(rest_flux[np.abs(REST_WAVELENGTH - 5500) < 1000])


@dataclass(frozen=True)
class SpectrumLibrary:
    """The real spectra in `directory`. Each is extended with a similar spectrum that has wider coverage."""

    directory: Path

    @cached_property
    def sources(self) -> list[Source]:
        """The GAMA and SDSS spectra."""
        paths = [
            *sorted(self.directory.glob("*/binned_spectra.fits")),
            *sorted(self.directory.glob("sdss/spectra/*")),
        ]
        return [source for path in paths for source in read_spectra(path, ReadOptions())]

    def select_class(self, *classes: str) -> np.ndarray:
        """Return the spectra of S/N >= MIN_SNR whose classification is one of `classes`."""
        selected = [
            source
            for source in self.sources
            if source.classification in classes and source.snr >= MIN_SNR and source.z > 0.003
        ]
        return self.resample_sources(selected)

    def resample_sources(self, sources: list[Source]) -> np.ndarray:
        """Return the spectra of `sources` on REST_WAVELENGTH, one a row."""
        return np.array(
            [self._fill_missing_ends(_resample_reliable_pixels(source)) for source in sources], np.float32
        )

    @cached_property
    def ordinary(self) -> np.ndarray:
        """Galaxies of good S/N, with neither broad lines nor a post-starburst's."""
        return self.select_class(*{source.classification for source in self.sources} - set(ANOMALOUS_CLASSES))

    @cached_property
    def brown_atlas(self) -> dict[str, np.ndarray]:
        """The galaxies of Brown et al. (2014), by name."""
        table = fits.getdata(self.directory / "templates" / "brown2014.fits", memmap=False)
        spectra = {row["NAME"]: resample_to_grid(row["WAVE"], row["FLUX"]) for row in table}
        return {name: _extend_with_constant(rest_flux) for name, rest_flux in spectra.items()}

    @cached_property
    def coronal_emitter(self) -> np.ndarray:
        """A coronal-line emitter in 2004. Its lines had faded by the two later epochs."""
        [path] = self.directory.glob("other_spectra/*_2004_*.csv")
        return self._fill_missing_ends(resample_to_grid(*np.loadtxt(path, delimiter=",").T))

    def load_template(self, template_number: int) -> np.ndarray:
        """Return an SDSS DR2 template. Numbers 0 to 22 are stars, and 29 is a quasar."""
        path = self.directory / "templates" / "sdss_spdr2" / f"spDR2-{template_number:03}.fit"
        spectra, header = fits.getdata(path, header=True, memmap=False)
        wavelength = vacuum_to_air(10 ** (header["COEFF0"] + header["COEFF1"] * np.arange(spectra.shape[1])))
        return _extend_with_constant(
            resample_to_grid(wavelength, np.where(spectra[0] != 0, spectra[0], np.nan))
        )

    @cached_property
    def gama_instrument(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A real GAMA file's wavelengths, normalised errors and normalised sky spectrum."""
        path = self.directory / "gama" / "spectra" / "G02_Y3_001_004.fit"
        spectrum = read_gama(path)[0].spectrum
        sky = fits.getdata(path, memmap=False)[GAMA_SKY_ROW]
        wavelength = spectrum.wavelength
        error, sky = (
            np.interp(wavelength, wavelength[values > 0], values[values > 0])
            for values in (spectrum.error, sky)
        )
        return wavelength, error / np.median(error), sky / np.median(sky)

    @cached_property
    def _donors(self) -> np.ndarray:
        """Spectra that reach [O II], which Brown et al. show at too low a resolution."""
        distant = [
            source
            for source in self.sources
            if source.z > 0.13 and source.snr >= MIN_SNR and source.classification not in ANOMALOUS_CLASSES
        ]
        return np.array(
            [_extend_with_similar(_resample_reliable_pixels(source), self._atlas) for source in distant]
        )

    @cached_property
    def _atlas(self) -> np.ndarray:
        return np.array(list(self.brown_atlas.values()))

    def _fill_missing_ends(self, rest_flux: np.ndarray) -> np.ndarray:
        if np.isnan(rest_flux[np.searchsorted(REST_WAVELENGTH, 3650)]):
            rest_flux = np.where(
                (REST_WAVELENGTH > 5000) & np.isnan(rest_flux),
                np.nan,
                _extend_with_similar(rest_flux, self._donors),
            )
        return _extend_with_similar(rest_flux, self._atlas)


def _resample_reliable_pixels(source: Source) -> np.ndarray:
    """Omit noisy ends and bright sky lines, which would look like features at another redshift."""
    observed = source.spectrum.air_wavelength
    is_sky = np.abs(observed[:, None] - [5577, 6300]).min(axis=1) < 10
    is_reliable = source.spectrum.good & ~is_sky & (observed > 4050) & (observed < 8750)
    return resample_to_grid(observed / (1 + source.z), np.where(is_reliable, source.spectrum.flux, np.nan))


def _extend_with_similar(rest_flux: np.ndarray, donors: np.ndarray) -> np.ndarray:
    valid = np.flatnonzero(np.isfinite(rest_flux))
    donor = donors[np.abs(donors[:, valid[::10]] - rest_flux[valid[::10]]).mean(axis=1).argmin()]
    blue_scale, red_scale = (
        np.median(rest_flux[end]) / np.median(donor[end]) for end in (valid[:200], valid[-200:])
    )
    return np.concatenate(
        [blue_scale * donor[: valid[0]], rest_flux[valid], red_scale * donor[valid[-1] + 1 :]]
    )


def _extend_with_constant(rest_flux: np.ndarray) -> np.ndarray:
    valid = np.isfinite(rest_flux)
    return np.interp(
        REST_WAVELENGTH,
        REST_WAVELENGTH[valid],
        rest_flux[valid],
        np.median(rest_flux[valid][:100]),
        np.median(rest_flux[valid][-100:]),
    )
