"""The registry of detectors and screens."""

from oddsky.detectors.base import Detector
from oddsky.detectors.flags import Screen
from oddsky.detectors.image.dca import ImageAutoencoder
from oddsky.detectors.image.residual import ImageResidual
from oddsky.detectors.photometry.isolation import PhotometryIsolation
from oddsky.detectors.photometry.urf import PhotometryForest
from oddsky.detectors.screening.image import ImageScreen, PhotometryScreen
from oddsky.detectors.screening.spectrum import SpectrumScreen
from oddsky.detectors.spectrum.lof import SpectrumLof
from oddsky.detectors.spectrum.residual import SpectrumResidual
from oddsky.detectors.spectrum.urf import SpectrumForest
from oddsky.detectors.spectrum.vae import SpectrumAutoencoder
from oddsky.schema.enums import Modality

# Detectors run in this order. Of those that have run on a modality, the earliest is the headline.
_DETECTOR_CLASSES: tuple[type[Detector], ...] = (
    SpectrumResidual,
    SpectrumForest,
    SpectrumAutoencoder,
    SpectrumLof,
    PhotometryIsolation,
    PhotometryForest,
    ImageResidual,
    ImageAutoencoder,
)

DETECTORS = {detector.name: detector for detector in _DETECTOR_CLASSES}
SCREENS: dict[Modality, type[Screen]] = {
    "spectrum": SpectrumScreen,
    "photometry": PhotometryScreen,
    "image": ImageScreen,
}
