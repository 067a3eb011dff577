"""The continuum of a sharp spectrum between its lines.

Its weakest lines are shallower than the error of the fitted continuum, but the pixels between them show that error.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, percentile_filter, uniform_filter1d

from qsoscan.whittaker import whittaker_smooth

# The first guess is this percentile of the depth, over 1640 km/s. Lines seldom fill more than half of that.
FIRST_PERCENTILE, FIRST_WINDOW_PIXELS = 35, 41
# Each pass leaves out what departs from the last by this many sigma, in absorption and in emission,
ABSORPTION_SIGMA, EMISSION_SIGMA = 2.5, 4.0
# with these errors of the last continuum added to the noise.
CONTINUUM_ERRORS = (0.015, 0.004, 0.0)
# Lines are sought over about a resolution element, and over 80 km/s.
NARROW_ZOOMED_PIXELS, BROAD_PIXELS = 3, 2
# The continuum's second difference from one pixel to the next is about this. At S/N 50 in a pixel, the curve then
# follows what is wider than 500 km/s.
BENDING = 1.5e-3
# However good the data, it is kept stiff enough to pass over the weak, broad lines that the passes do not catch.
MAX_PIXEL_SNR = 120.0
# In a long gap, or a black trough, it returns to the fitted continuum.
PRIOR_WEIGHT = 0.02
MIN_LEVEL = 0.05


def local_continuum(weight: np.ndarray, weighted_depth: np.ndarray, zoom: int) -> np.ndarray:
    """The continuum over the fitted one, for zoomed pixels of which `zoom` make one pixel of the grid."""
    zoomed_centres = (np.arange(weight.size) + 0.5) / zoom - 0.5
    pixel_weight = _to_pixels(weight, zoom)
    pixels, seen = np.arange(pixel_weight.size), np.flatnonzero(pixel_weight)
    seen_depth = _to_pixels(weighted_depth, zoom)[seen] / pixel_weight[seen]
    first_guess = percentile_filter(seen_depth, FIRST_PERCENTILE, FIRST_WINDOW_PIXELS)
    depth = np.interp(zoomed_centres, seen, first_guess).astype(np.float32)

    share = 1 / (1 + pixel_weight / MAX_PIXEL_SNR**2)
    stiffness = np.full(pixels.size - 2, BENDING**-2)
    for continuum_error in CONTINUUM_ERRORS:
        residual = weighted_depth - weight * depth
        is_clear = ~(
            _stands_out(weight, residual, NARROW_ZOOMED_PIXELS, continuum_error)
            | _stands_out(weight, residual, BROAD_PIXELS * zoom, continuum_error)
        )
        clear_weight, clear_depth = (share * _to_pixels(values * is_clear, zoom) for values in (weight, weighted_depth))
        smooth = whittaker_smooth(clear_weight + PRIOR_WEIGHT, clear_depth, stiffness)
        depth = np.interp(zoomed_centres, pixels, smooth).astype(np.float32)
    return np.maximum(1 - depth, MIN_LEVEL)


def _to_pixels(values: np.ndarray, zoom: int) -> np.ndarray:
    return np.add.reduceat(values, np.arange(0, values.size, zoom)).astype(np.float64)


def _stands_out(weight: np.ndarray, weighted_residual: np.ndarray, width: int, continuum_error: float) -> np.ndarray:
    """Whether each zoomed pixel is in or beside a stretch of this width that departs from the continuum."""
    total_weight, total = (width * uniform_filter1d(values, width) for values in (weight, weighted_residual))
    error = np.sqrt(np.abs(total_weight) * (1 + total_weight * continuum_error**2))
    return maximum_filter1d((total > ABSORPTION_SIGMA * error) | (total < -EMISSION_SIGMA * error), 2 * width - 1)
