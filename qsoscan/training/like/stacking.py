"""What the spectra of one instrument share at each observed wavelength. Their absorbers lie anywhere, and drop out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

# With fewer quasars at a wavelength, one's absorber could pass for the instrument's.
MIN_QUASARS = 10
# A value further than this from the median of the others is an absorber's, and is drawn in to here.
CLIP_SIGMA = 2.5
# A stack is believed from this significance on, and fully at a few times it.
MIN_SIGMA = 3.5
BLOCK_PIXELS = 20_000  # of the grid, stacked at a time


class Curve(NamedTuple):
    """Something that one spectrum measures at each of its pixels."""

    wave: np.ndarray
    value: np.ndarray
    error: np.ndarray  # infinite where it says nothing


def stack(curves: Sequence[Curve], grid: np.ndarray) -> Curve:
    """The robust, weighted mean of the curves at their nearest pixels to `grid`. It is zero where too few reach."""
    mean, error = np.zeros(grid.size), np.full(grid.size, np.inf)
    for start in range(0, grid.size, BLOCK_PIXELS):
        values, errors = np.stack([_nearest(curve, grid[start : start + BLOCK_PIXELS]) for curve in curves], axis=1)
        count = np.isfinite(errors).sum(axis=0)
        enough = np.flatnonzero(count >= MIN_QUASARS)
        values, errors = values[:, enough], errors[:, enough]
        ranked = np.sort(np.where(np.isfinite(errors), values, np.inf), axis=0)
        median = np.take_along_axis(ranked, count[None, enough] // 2, axis=0)
        clipped, weight = values.clip(median - CLIP_SIGMA * errors, median + CLIP_SIGMA * errors), errors**-2.0
        mean[start + enough] = (weight * clipped).sum(axis=0) / weight.sum(axis=0)
        error[start + enough] = weight.sum(axis=0) ** -0.5
    return Curve(grid, mean, error)


def significant_part(stacked: Curve, line_pixels: float = 0.0) -> np.ndarray:
    """A stack, shrunk to zero where noise could have made it. Features may also show over a sigma of `line_pixels`."""
    significance = np.abs(deviate := stacked.value / stacked.error)
    if line_pixels and deviate.any():
        smooth = np.abs(gaussian_filter1d(deviate, line_pixels))
        # Neighbours share their noise, so its level is measured, from the median.
        noise = max(np.median(smooth[deviate != 0]) / 0.6745, (2 * np.sqrt(np.pi) * line_pixels) ** -0.5)
        significance = maximum_filter1d(np.maximum(significance, smooth / noise), 2 * int(line_pixels + 1) + 1)
    return stacked.value * (1 - (MIN_SIGMA / np.maximum(significance, MIN_SIGMA)) ** 4)


def _nearest(curve: Curve, grid: np.ndarray) -> np.ndarray:
    pixel = np.rint(np.interp(grid, curve.wave, np.arange(curve.wave.size))).astype(int)
    is_inside = (grid >= curve.wave[0]) & (grid <= curve.wave[-1])
    return np.array([curve.value[pixel], np.where(is_inside, curve.error[pixel], np.inf)], np.float32)
