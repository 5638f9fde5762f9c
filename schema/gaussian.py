"""Other measures of a Gaussian's width, in units of its sigma."""

FWHM_PER_SIGMA = 2.35482
# For PSF star selection and the simulator, where further digits would change checksummed data.
ROUNDED_FWHM_PER_SIGMA = 2.355
MAD_PER_SIGMA = 0.67449  # the median absolute deviation
