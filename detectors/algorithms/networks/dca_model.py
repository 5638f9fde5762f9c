"""A disentangled convolutional autoencoder's settings and weights. Loading them needs no TensorFlow."""

from typing import Annotated, Literal, NamedTuple

from oddsky.detectors.algorithms.gaussian_mixtures import (
    MOFFAT_BETA_RANGE,
    NODE_COUNT,
    PSF_GAUSSIAN_COUNT,
    SERSIC_INDEX_RANGE,
)
from oddsky.detectors.algorithms.networks.schedule import TrainingHistory, TrainingSchedule
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, Shape, require_equal
from oddsky.schema.records import Doubles, Floats

Profile = Literal["exponential", "sersic", "bulge_disk"]
LayerWidth = Annotated[int, Bounds(1, 1_024)]

STAMPS_PER_CALL = 64
SMALL_STAMP_SIDE = 32  # in pixels
SMALL_STAMP_BLOCK_COUNT = 3
MODEL_ERROR = 0.05  # as a fraction of the flux; no real galaxy matches a Sersic profile more closely
ASINH_SOFTENING = 0.1  # asinh turns logarithmic at this fraction of the peak, or at the noise if greater
PARAMETER_COUNTS: dict[Profile, int] = {"exponential": 5, "sersic": 6, "bulge_disk": 9}
MAX_OFFSET_PIXELS = 4.0
MIN_RADIUS_PIXELS = 0.1  # a point source
MAX_ELLIPTICITY = 0.85  # an axis ratio of 0.08
BULGE_RADIUS_RANGE = (0.03, 1.0)  # relative to the disc's radius
SERSIC_GAUSSIAN_COUNT = 6
DISC_GAUSSIAN_COUNT = 4


class TrainingExamples(NamedTuple):
    """The network's input, for training or for inference.

    Attributes:
        pixels: `[stamp, y, x]` fluxes, in units of each stamp's noise.
        weights: Their inverse variances; zero for masked pixels.
        psf: `[stamp, 2]` Moffat parameters: the FWHM in pixels, and beta.
    """

    pixels: Floats
    weights: Floats
    psf: Doubles


@storable("dca_settings")
class DcaSettings:
    """The settings of a convolutional encoder whose decoder is a galaxy profile (D'Addona et al. 2020).

    Attributes:
        schedule: The training schedule.
        profile: The profile that the decoder renders.
        channels: The number of kernels in each block. A block halves the image's side, and stamps of up to
            32 pixels use only the last three blocks.
        kernel: A kernel's side, in pixels.
        pooling: Whether a block is two convolutions and a 2 x 2 max-pooling, or one convolution of stride 2.
        hidden: The widths of the dense layers.
        noise_weighted: Whether pixels are weighted by their errors, neighbours are masked, and the encoder's
            input is asinh of the flux. Otherwise a stamp is scaled from 0 to 1, and pixels have equal weight.
    """

    schedule: TrainingSchedule
    profile: Profile = "sersic"
    channels: Annotated[tuple[LayerWidth, ...], Shape(range(1, 5))] = (8, 16, 32, 64)
    kernel: Annotated[int, Bounds(1, 15)] = 3
    pooling: bool = False
    hidden: Annotated[tuple[LayerWidth, ...], Shape(range(10))] = (128, 64)
    noise_weighted: bool = True

    @property
    def block_strides(self) -> tuple[int, ...]:
        """The stride of each convolution in a block."""
        return (1, 1) if self.pooling else (2,)

    def get_block_channels(self, side: int) -> tuple[int, ...]:
        """Return the number of kernels in each block of the encoder.

        Args:
            side: The stamps' side, in pixels.
        """
        return self.channels[-SMALL_STAMP_BLOCK_COUNT:] if side <= SMALL_STAMP_SIDE else self.channels

    def compute_weight_shapes(self, side: int) -> list[tuple[int, ...]]:
        """Return the shapes of the encoder's kernels and biases, in Keras's order, without loading Keras.

        Args:
            side: The stamps' side, in pixels.
        """
        shapes: list[tuple[int, ...]] = []
        input_count = 1
        for channel_count in self.get_block_channels(side):
            for _ in self.block_strides:
                shapes += [(self.kernel, self.kernel, input_count, channel_count), (channel_count,)]
                input_count = channel_count
            side = side // 2 if self.pooling else (side + 1) // 2
        input_count *= side**2
        for width in self.hidden:
            shapes += [(input_count + 1, width), (width,)]  # the extra input is the seeing
            input_count = width
        output_count = PARAMETER_COUNTS[self.profile]
        return [*shapes, (input_count, output_count), (output_count,)]


@storable(
    "dca_network",
    model_error=MODEL_ERROR,
    softening=ASINH_SOFTENING,
    max_offset=MAX_OFFSET_PIXELS,
    min_radius=MIN_RADIUS_PIXELS,
    max_ellipticity=MAX_ELLIPTICITY,
    bulge_radius_range=BULGE_RADIUS_RANGE,
    sersic_index_range=SERSIC_INDEX_RANGE,
    moffat_beta_range=MOFFAT_BETA_RANGE,
    mixture_node_count=NODE_COUNT,
    gaussian_counts=(SERSIC_GAUSSIAN_COUNT, DISC_GAUSSIAN_COUNT, PSF_GAUSSIAN_COUNT),
)
class Dca:
    """A trained encoder.

    Attributes:
        settings: The settings that it was trained with.
        side: The side of the stamps that it takes, in pixels.
        weights: Its kernels and biases, in Keras's order.
        history: The losses during training.
    """

    settings: DcaSettings
    side: int
    weights: tuple[Floats, ...]
    history: TrainingHistory

    def validate(self) -> None:
        """Raise ValueError unless the weights are those of the encoder that `settings` describes."""
        shapes = [array.shape for array in self.weights]
        require_equal("the shapes of weights", shapes, self.settings.compute_weight_shapes(self.side))
