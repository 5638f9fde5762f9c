"""A simulated GAMA sample, mixed from real spectra, with injected anomalies and instrument faults."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter, minimum_filter1d, uniform_filter1d

from benchmarks.real_spectra import EXTREME_STARBURSTS, REST_WAVELENGTH, SpectrumLibrary
from oddsky.etl.simulation import spectral_model
from oddsky.schema.records import Source, Spectrum
from oddsky.schema.spectral_lines import SPEED_OF_LIGHT_KM_S

ANOMALIES = (
    "extreme starburst", "quasar", "M dwarf blend", "second redshift", "extra line", "broad lines",
    "double peaks", "absorption trough", "heavy dust", "strong coronal lines",
)  # fmt: skip
# No setting was tuned with these in the sample.
HELD_OUT_ANOMALIES = ("supernova", "A star blend", "sodium outflow")
# Real, and as weak as they were observed: under GAMA's noise they are 2 to 4 sigma from ordinary galaxies.
FAINT_ANOMALIES = ("coronal lines", "post-starburst")
FAULTS = ("fringing", "bad_splice", "sky_residual", "cosmic_ray", "bad_data", "bad_redshift", "star")
SHARED_FAULTS = ("field_fault", "fibre_fault")
FIBRES_PER_FIELD = 80


@dataclass(frozen=True)
class SpectrumMixer:
    """Simulates spectra with GAMA's redshifts up to `max_z`, a real GAMA file's noise, and median S/N 6.5."""

    library: SpectrumLibrary
    rng: np.random.Generator
    max_z: float = 0.6

    def create_sample(self, count: int, anomalies: tuple[str, ...]) -> tuple[list[Source], np.ndarray]:
        """Return `count` sources and their labels: one of `anomalies` for 1%, a fault for 4%, or empty."""
        labels = np.full(count, "", object)
        labels[count // 100 * 3 // FIBRES_PER_FIELD * FIBRES_PER_FIELD :][:FIBRES_PER_FIELD] = "field_fault"
        labels[7::FIBRES_PER_FIELD][-count // 250 :] = "fibre_fault"
        unlabelled_indices = self.rng.permutation(np.flatnonzero(labels == ""))
        labels[unlabelled_indices[: count // 100]] = np.resize(self.rng.permutation(anomalies), count // 100)
        fault_indices = unlabelled_indices[count // 100 :][
            : count // 25 - np.isin(labels, SHARED_FAULTS).sum()
        ]
        labels[fault_indices] = np.resize(FAULTS, len(fault_indices))
        return [self.create_source(index, label) for index, label in enumerate(labels)], labels.astype(str)

    def create_source(self, index: int, label: str = "", rest_flux: np.ndarray | None = None) -> Source:
        """Simulate one observation.

        Args:
            index: Its position in the sample, which sets its field and fibre.
            label: The anomaly or fault to inject, if any.
            rest_flux: A spectrum on REST_WAVELENGTH. By default, a mix of three ordinary galaxies.
        """
        rng = self.rng
        wavelength, error_shape, _ = self.library.gama_instrument
        z = next(z for z in 0.01 + 0.053 * rng.gamma(4, size=50) if z < self.max_z)
        if rest_flux is None:
            rest_flux = (
                rng.dirichlet([0.4] * 3)
                @ self.library.ordinary[rng.integers(len(self.library.ordinary), size=3)]
            )
        if label == "star":
            rest_flux, z = self.library.load_template(rng.integers(3, 14)), rng.normal(0, 2e-4)
        flux = np.interp(wavelength / (1 + z), REST_WAVELENGTH, self._inject_anomaly(label, rest_flux, z))
        flux *= np.exp(np.polynomial.legendre.legval(np.linspace(-1, 1, len(flux)), rng.normal(0, 0.04, 5)))
        flux /= np.median(flux)
        snr = max(6.5 * rng.lognormal(0, 0.55), 2.5)
        error = np.sqrt((error_shape / snr) ** 2 + 0.1 * np.abs(flux - 1) / snr**2)
        noise = np.convolve(
            rng.standard_normal(len(flux)), [0.15, 0.977, 0.15], "same"
        )  # as after resampling
        flux = self._inject_fault(label, flux, error, error * noise)
        if label == "bad_redshift":
            z = abs(z + rng.choice([-1, 1]) * rng.uniform(0.02, 0.2)) + 0.003
        step, field = wavelength[1] - wavelength[0], f"SIM_{index // FIBRES_PER_FIELD:03}"
        spectrum = Spectrum(np.float32(flux), np.float32(error), "air", wavelength[0], step)
        fields = {
            "z": z,
            "z_is_photometric": False,
            "snr": snr,
            "field": field,
            "fibre": index % FIBRES_PER_FIELD,
        }
        return Source(f"{field}_{index % FIBRES_PER_FIELD:02}", **fields, spectrum=spectrum)

    @cached_property
    def _emitters(self) -> np.ndarray:
        return self.library.select_class("starburst", "star-forming")

    @cached_property
    def _post_starbursts(self) -> np.ndarray:
        return self.library.select_class("post-starburst")

    def _inject_anomaly(self, label: str, rest_flux: np.ndarray, z: float) -> np.ndarray:
        rng, library, uniform = self.rng, self.library, self.rng.uniform

        def compute_gaussian(centre: float, sigma: float) -> np.ndarray:
            return np.exp(-0.5 * ((REST_WAVELENGTH - centre) / sigma) ** 2)

        def shift_to_redshift(other: np.ndarray, other_z: float) -> np.ndarray:
            shifted = np.interp(REST_WAVELENGTH * (1 + z) / (1 + other_z), REST_WAVELENGTH, other)
            return shifted / np.median(shifted[np.abs(REST_WAVELENGTH * (1 + z) - 6300) < 2000])

        feature_wavelength = uniform(max(4500 / (1 + z), 3500), 8300 / (1 + z))
        match label:
            case "extreme starburst":
                return library.brown_atlas[rng.choice(EXTREME_STARBURSTS)]
            case "coronal lines":
                return library.coronal_emitter
            case "strong coronal lines":  # the same lines, ten times as strong
                is_near_line = np.abs(REST_WAVELENGTH[:, None] - [5302.9, 6374.5, 7891.8]).min(axis=1) < 20
                return rest_flux + 10 * is_near_line * (
                    library.coronal_emitter - median_filter(library.coronal_emitter, 151)
                )
            case "post-starburst":
                return rng.choice(self._post_starbursts)
            case "quasar":
                return uniform(0, 1) * rest_flux + library.load_template(29)
            case "M dwarf blend":
                return rest_flux + uniform(0.4, 1) * shift_to_redshift(
                    library.load_template(rng.integers(11, 14)), 0
                )
            case "A star blend":
                return rest_flux + uniform(0.5, 1) * shift_to_redshift(library.load_template(3), 0)
            case "second redshift":
                other = rng.choice(self._emitters)
                return rest_flux + uniform(0.5, 1) * shift_to_redshift(
                    other, z + uniform(0.03, 0.15) * (1 if z < 0.2 else -1)
                )
            case "extra line":
                return rest_flux + spectral_model.render_lines(
                    REST_WAVELENGTH, {feature_wavelength: uniform(8, 25)}, uniform(50, 200)
                )
            case "broad lines":
                lines = {
                    centre: uniform(80, 250) * relative_flux
                    for centre, relative_flux in spectral_model.BALMER_RATIOS.items()
                }
                return rest_flux + spectral_model.render_lines(REST_WAVELENGTH, lines, uniform(1000, 2500))
            case "double peaks":
                emitter, shift = rng.choice(self._emitters), uniform(250, 450) / SPEED_OF_LIGHT_KM_S
                return sum(
                    np.interp(REST_WAVELENGTH * (1 + side * shift), REST_WAVELENGTH, emitter)
                    for side in (-1, 1)
                )
            case "absorption trough":
                return rest_flux * (
                    1 - uniform(0.4, 0.7) * compute_gaussian(feature_wavelength, uniform(15, 50))
                )
            case "sodium outflow":
                return rest_flux * (
                    1 - uniform(0.6, 0.9) * compute_gaussian(5893 - uniform(5, 15), uniform(7, 12))
                )
            case "heavy dust":
                return rest_flux * np.exp(-uniform(2, 3) * (5500 / REST_WAVELENGTH - 1))
            case "supernova":  # the troughs of a type Ia at its peak
                troughs = {3750: 0.7, 4300: 0.4, 4900: 0.45, 5350: 0.3, 6120: 0.55, 7500: 0.25}
                dips = sum(
                    depth * compute_gaussian(centre, 0.014 * centre) for centre, depth in troughs.items()
                )
                return rest_flux + uniform(0.5, 1.2) * spectral_model.compute_blackbody(
                    np.maximum(REST_WAVELENGTH, 4000), 10_000
                ) * (1 - dips)
        return rest_flux

    def _inject_fault(self, label: str, flux: np.ndarray, error: np.ndarray, noise: np.ndarray) -> np.ndarray:
        rng = self.rng
        uniform = self.rng.uniform
        wavelength, _, sky = self.library.gama_instrument
        sign, start = rng.choice([-1, 1]), rng.integers(500, 4000)

        def compute_gaussian(centre: float, sigma: float) -> np.ndarray:
            return np.exp(-0.5 * ((wavelength - centre) / sigma) ** 2)

        match label:
            case "fringing":
                chirp = uniform(0, 2)  # the period grows as this power of the wavelength
                phase = np.cumsum(2 * np.pi / uniform(70, 500) * (6000 / wavelength) ** chirp) + uniform(0, 7)
                flux = flux * (1 + uniform(0.1, 0.35) * (wavelength / 6000) ** uniform(-1, 1) * np.sin(phase))
            case "bad_splice":
                side = (1 - np.tanh((wavelength - uniform(5660, 5740)) / uniform(6, 40))) / 2
                fading = np.exp(-np.abs(wavelength - 5700) / rng.choice([600, 1e5]))
                flux = flux * (1 + (uniform(1.3, 2) ** sign - 1) * side * fading)
            case "sky_residual":
                lines = sky - uniform_filter1d(minimum_filter1d(sky, 61), 61)
                residual = (
                    lines if rng.random() < 0.5 else lines - np.roll(lines, 1)
                )  # a wrong scale, or shift
                flux = flux + sign * uniform(4, 12) * residual / np.percentile(np.abs(residual / error), 99)
            case "cosmic_ray":
                for pixel in rng.integers(100, len(flux) - 100, rng.integers(1, 4)):
                    flux[pixel : pixel + rng.integers(1, 4)] += uniform(10, 80) * error[pixel]
            case "bad_data":
                bad_pixels = slice(start, start + rng.integers(100, 700))
                flux[bad_pixels] = rng.choice([0, -0.7])
                noise[bad_pixels] *= rng.random() < 0.5
            case "field_fault":
                flux = (
                    flux
                    + 0.5 * compute_gaussian(6500, 130)
                    + 1.5 * sum(compute_gaussian(centre, 2) for centre in (4360, 5460, 6140, 6680))
                )
            case "fibre_fault":
                flux = flux * (1 - uniform(0.4, 0.7) * compute_gaussian(7050, 25))
        return flux + noise
