"""Sums over the native pixels of each feature's window.

With d = 1 - flux / continuum, and dv the part of each pixel that is inside the window,

    equivalent width W = sum(d dv),   its variance = sum(var(d) dv^2),   centroid = sum(x d dv) / W,

as in Mangola et al. (2026), equations 2 and 8. Masked pixels are made up for by scaling the sums as if the line were
a Gaussian of the expected centre and width.
"""

from typing import Any, NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.measure.pixels import WindowPixels, Windows

# The model of a black core lets this much through, which limits its optical depth to 3.
MIN_TRANSMISSION = 0.05
# In a noisy pixel it lets through as much as the noise, up to this.
NOISY_TRANSMISSION = 0.25
# Where a line is plainly no Gaussian, the model is brought to within this many sigma of the flux.
MAX_MISFIT_SIGMA = 2.5


class WindowSums(NamedTuple):
    """Numbers for one window, or arrays for many."""

    ew_kms: Any
    ew_err_kms: Any
    centroid: Any  # on the rest-frame grid
    variance: Any  # the second moment about the centroid, in pixels squared
    tau_kms: Any  # the integral of the apparent optical depth
    tau_err_kms: Any
    masked_share: Any  # of the expected Gaussian


SUM_FIELDS = len(WindowSums._fields)


def sum_windows(pixels: WindowPixels, windows: Windows) -> WindowSums:
    """The sums for each window. With no good pixel, errors are infinite."""
    return WindowSums(*_sum_each(pixels, windows.centre, windows.half_width).T)


@compiled
def _sum_each(pixels: WindowPixels, centre: np.ndarray, half_width: np.ndarray) -> np.ndarray:
    sums, profile = np.empty((centre.size, SUM_FIELDS)), np.empty(pixels.depth.size)
    for line in range(centre.size):
        sums[line] = _sum_window(
            pixels, pixels.first[line], pixels.first[line + 1], centre[line], half_width[line], profile
        )
    return sums


@compiled
def _sum_window(
    pixels: WindowPixels, first: int, last: int, centre: float, half_width: float, profile: np.ndarray
) -> WindowSums:
    """The sums over the pixels from `first` to `last`. It leaves their expected Gaussian in `profile`."""
    ew_kms = ew_variance = first_moment = second_moment = seen_profile_kms = masked_profile_kms = 0.0
    for pixel in range(first, last):
        width, distance = pixels.width_kms[pixel], pixels.position[pixel] - centre
        profile[pixel] = gaussian(distance * SIGMAS_PER_HALF_WIDTH / half_width)
        if pixels.weight[pixel] == 0:
            masked_profile_kms += width * profile[pixel]
            continue
        absorbed = width * pixels.depth[pixel]
        ew_kms += absorbed
        ew_variance += width * width / pixels.weight[pixel]
        first_moment += absorbed * distance
        second_moment += absorbed * distance * distance
        seen_profile_kms += width * profile[pixel]
    if seen_profile_kms == 0:
        return WindowSums(
            ew_kms=0.0,
            ew_err_kms=np.inf,
            centroid=centre,
            variance=0.0,
            tau_kms=0.0,
            tau_err_kms=np.inf,
            masked_share=1.0,
        )
    tau_kms, tau_err_kms = _optical_depth_kms(pixels, first, last, profile, ew_kms / seen_profile_kms)
    filled = 1 + masked_profile_kms / seen_profile_kms
    return WindowSums(
        ew_kms=ew_kms * filled,
        ew_err_kms=np.sqrt(ew_variance) * filled,
        centroid=centre + (first_moment / ew_kms if ew_kms > 0 else 0.0),
        variance=second_moment / ew_kms - (first_moment / ew_kms) ** 2 if ew_kms > 0 else 0.0,
        tau_kms=tau_kms * filled,
        tau_err_kms=tau_err_kms * filled,
        masked_share=1 - 1 / filled,
    )


@compiled
def _optical_depth_kms(
    pixels: WindowPixels, first: int, last: int, profile: np.ndarray, central_depth: float
) -> tuple[float, float]:
    """The integral of -ln(F) over velocity, and its error, where F = 1 - depth.

    The logarithm of noisy flux is biased, so it is expanded about a model M = 1 - central_depth * profile, which has
    the same equivalent width: -ln(F) = 1 - ln(M) - F / M, to first order.
    """
    tau_kms = tau_variance = 0.0
    for pixel in range(first, last):
        if pixels.weight[pixel] > 0:
            width, flux, noise = pixels.width_kms[pixel], 1 - pixels.depth[pixel], 1 / np.sqrt(pixels.weight[pixel])
            model = 1 - central_depth * profile[pixel]
            model = min(max(model, flux - MAX_MISFIT_SIGMA * noise), flux + MAX_MISFIT_SIGMA * noise)
            model = max(model, MIN_TRANSMISSION, min(noise, NOISY_TRANSMISSION))
            tau_kms += width * (1 - np.log(np.float32(model)) - flux / model)
            tau_variance += (width * noise / model) ** 2
    return tau_kms, np.sqrt(tau_variance)


@compiled
def gaussian(sigmas: float) -> float:
    return quick_exp(-0.5 * sigmas * sigmas)


@compiled
def quick_exp(x: float) -> float:
    """exp(x) for x <= 0, to 1e-4. Unlike a call of the library's, it lets a loop be vectorised."""
    y = x / -16
    root = 1 / (1 + y * (1 + y * (1 / 2 + y * (1 / 6))))
    root *= root
    root *= root
    root *= root
    return root * root
