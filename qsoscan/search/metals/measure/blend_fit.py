"""The joint fit of the lines of one blend, which says how they divide its absorption.

Each line is a Gaussian in apparent optical depth, and the transmissions multiply. Real profiles are not Gaussian, so
the fit's residual is shared among the lines too, in proportion to their optical depths at each pixel. Then a line that
hardly overlaps gets the plain sum over its pixels, and only what is truly in doubt adds to an error.
"""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.physics.cholesky import dot, inverse, solve
from qsoscan.search.metals.measure.pixels import WindowPixels
from qsoscan.search.metals.measure.sums import MIN_TRANSMISSION, gaussian, quick_exp

# A line's parameters: the log of its integrated optical depth in km/s, its centre, and the log of its sigma in pixels.
LN_AREA, CENTRE, LN_SIGMA = range(3)
PARAMETERS = 3
# What the fit gives for each line, in km/s but for the last two.
EW, EW_ERR, TAU, FITTED_CENTRE, PURITY = range(5)
RESULTS = 5

# Over a stretch of MISFIT_KMS, a Gaussian misses a real profile by this much, plus this share of the depth.
MISFIT_FLOOR, MISFIT_SHARE = 0.01, 0.06
MISFIT_KMS = 60.0
# The model is far from linear over a longer step in a logarithm, or in the centre as a share of sigma.
MAX_STEP = 0.6
CONVERGED_CHI2 = 2.0
MAX_ITERATIONS = 10
MAX_TAU = -np.log(MIN_TRANSMISSION)
AREA_PER_SIGMA_KMS = np.sqrt(2 * np.pi) * PIXEL_KMS


class Prior(NamedTuple):
    """A Gaussian in the parameters of all the lines."""

    curvature: np.ndarray  # its inverse covariance
    weighted_mean: np.ndarray  # that times its mean


@compiled
def fit_blend(
    pixels: WindowPixels, first: int, last: int, parameters: np.ndarray, prior: Prior, results: np.ndarray
) -> None:
    """Fit the pixels from `first` to `last` by Gauss-Newton, starting at `parameters`. Fill the (lines, RESULTS)."""
    size, count = last - first, parameters.size
    position, depth = pixels.position[first:last], pixels.depth[first:last]
    slopes, by_pixel = np.empty((count, size)), np.empty((5, size))
    weight, tau, transmitted, weighted, residual = by_pixel[0], by_pixel[1], by_pixel[2], by_pixel[3], by_pixel[4]
    for pixel in range(size):
        noise_weight = pixels.weight[first + pixel] * pixels.inside[first + pixel]
        misfit = MISFIT_FLOOR + MISFIT_SHARE * min(max(depth[pixel], 0.0), 1.0)
        misfit_variance = misfit * misfit * MISFIT_KMS / pixels.width_kms[first + pixel]
        weight[pixel] = 1 / (1 / noise_weight + misfit_variance) if noise_weight > 0 else 0.0

    gradient, curvature = np.empty(count), np.empty((count, count))
    gain = np.inf
    for iteration in range(MAX_ITERATIONS + 1):
        _optical_depths(position, parameters, tau, slopes)
        for pixel in range(size):
            transmitted[pixel] = quick_exp(-tau[pixel])
            residual[pixel] = depth[pixel] - 1 + transmitted[pixel]
        if gain < CONVERGED_CHI2 or iteration == MAX_ITERATIONS:
            break
        for one in range(count):
            for pixel in range(size):
                weighted[pixel] = slopes[one, pixel] * transmitted[pixel] * weight[pixel]
            pull = prior.weighted_mean[one] - dot(prior.curvature[one], parameters, 0, count)
            gradient[one] = dot(weighted, residual, 0, size) + pull
            for pixel in range(size):
                weighted[pixel] *= transmitted[pixel]
            for other in range(one + 1):
                shared = dot(weighted, slopes[other], 0, size) + prior.curvature[one, other]
                curvature[one, other] = curvature[other, one] = shared
        step = solve(curvature, gradient)
        gain = dot(step, gradient, 0, count)
        _take_step(parameters, step)

    covariance = inverse(curvature)
    for line in range(len(results)):
        _share_out(pixels, first, line, slopes, tau, transmitted, residual, covariance, results[line])
        results[line, FITTED_CENTRE] = parameters[PARAMETERS * line + CENTRE]


@compiled
def _optical_depths(position: np.ndarray, parameters: np.ndarray, tau: np.ndarray, slopes: np.ndarray) -> None:
    """Fill the total `tau`, and its slope with each parameter. That with a line's LN_AREA is the line's own depth."""
    tau[:] = 1e-30  # so that a share of it is always defined
    for own in range(0, parameters.size, PARAMETERS):
        per_sigma, centre = np.exp(-parameters[own + LN_SIGMA]), parameters[own + CENTRE]
        peak = np.exp(parameters[own + LN_AREA]) * per_sigma / AREA_PER_SIGMA_KMS
        by_area, by_centre, by_sigma = slopes[own + LN_AREA], slopes[own + CENTRE], slopes[own + LN_SIGMA]
        for pixel in range(position.size):
            sigmas = (position[pixel] - centre) * per_sigma
            line_tau = peak * gaussian(sigmas)
            tau[pixel] += line_tau
            by_area[pixel], by_centre[pixel] = line_tau, line_tau * sigmas * per_sigma
            by_sigma[pixel] = line_tau * (sigmas * sigmas - 1)


@compiled
def _take_step(parameters: np.ndarray, step: np.ndarray) -> None:
    longest = MAX_STEP
    for own in range(0, parameters.size, PARAMETERS):
        sideways = abs(step[own + CENTRE]) * np.exp(-parameters[own + LN_SIGMA])
        longest = max(longest, abs(step[own + LN_AREA]), sideways, abs(step[own + LN_SIGMA]))
    for index in range(parameters.size):
        parameters[index] += step[index] * MAX_STEP / longest


@compiled
def _share_out(
    pixels: WindowPixels,
    first: int,
    line: int,
    slopes: np.ndarray,
    tau: np.ndarray,
    transmitted: np.ndarray,
    residual: np.ndarray,
    covariance: np.ndarray,
    result: np.ndarray,
) -> None:
    """One line's width is that of its model alone, plus its share of the residual. Masked pixels have none.

    Its variance is that share's noise, plus the effect on the width of the parameters' errors at fixed flux.
    """
    size, count, own = tau.size, len(slopes), PARAMETERS * line
    width_kms, weight = pixels.width_kms[first : first + size], pixels.weight[first : first + size]
    line_tau, work = slopes[own + LN_AREA], np.empty(2 * size + count)
    gained, lost, response = work[:size], work[size : 2 * size], work[2 * size :]
    model_kms = residual_kms = tau_kms = variance = pure_kms = 0.0
    for pixel in range(size):
        alone, share = quick_exp(-line_tau[pixel]), line_tau[pixel] / tau[pixel]
        share_kms = width_kms[pixel] * share if weight[pixel] > 0 else 0.0
        model_kms += width_kms[pixel] * (1 - alone)
        pure_kms += width_kms[pixel] * (1 - alone) * share
        tau_kms += width_kms[pixel] * min(line_tau[pixel], MAX_TAU)
        residual_kms += share_kms * residual[pixel]
        variance += share_kms * share_kms / max(weight[pixel], 1e-30)
        gained[pixel], lost[pixel] = width_kms[pixel] * alone, share_kms * transmitted[pixel]
    for index in range(count):
        response[index] = -dot(lost, slopes[index], 0, size)
    for index in range(own, own + PARAMETERS):
        response[index] += dot(gained, slopes[index], 0, size)
    for index in range(count):
        variance += response[index] * dot(covariance[index], response, 0, count)
    model_kms = max(model_kms, 1e-30)
    result[EW], result[EW_ERR] = model_kms + residual_kms, np.sqrt(variance)
    result[TAU], result[PURITY] = tau_kms * result[EW] / model_kms, pure_kms / model_kms
