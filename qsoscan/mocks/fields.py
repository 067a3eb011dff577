"""Random draws that several parts of a mock need."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from qsoscan.jit import compiled


def log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    return low * (high / low) ** rng.random(count)


def smooth_noise(rng: np.random.Generator, count: int, position: np.ndarray, scale: float) -> np.ndarray:
    """`count` unit-variance Gaussian fields at ascending `position`, smoothed by a Gaussian of sigma `scale`."""
    knots_per_scale = 3.0
    knot = (position - position[0]) * (knots_per_scale / scale) + 3 * knots_per_scale
    white = rng.standard_normal((count, int(knot[-1] + 3 * knots_per_scale) + 2), np.float32)
    smooth = gaussian_filter1d(white, knots_per_scale) * np.float32(np.sqrt(2 * np.sqrt(np.pi) * knots_per_scale))
    return sample_rows(smooth, knot, np.zeros(count))


@compiled
def sample_rows(rows: np.ndarray, index: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Each row interpolated at the fractional indices `index + shift[row]`."""
    sampled = np.empty((len(rows), index.size), np.float32)
    for row in range(len(rows)):
        here, rise, out, offset = rows[row], np.diff(rows[row]), sampled[row], shift[row]
        for pixel in range(index.size):
            place = np.float32(index[pixel] + offset)
            left = np.uint32(min(max(int(place), 0), rise.size - 1))
            out[pixel] = here[left] + (place - np.float32(left)) * rise[left]
    return sampled
