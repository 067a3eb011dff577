"""The one Voigt fitter: the best parameters of some lines in some stretches of pixels, by Levenberg-Marquardt.

In each stretch the model is (1 + a polynomial) times exp(-fixed tau - the lines' tau), seen through the line spread.
All the parameters form one vector, and each line names the three that give its c ln(1 + z), log10 N and ln b. Lines
that name the same parameter are tied. This fits a DLA's Ly-alpha and Ly-beta with b held, each with a continuum offset
and slope of its own:

    priors = np.array([Prior(25.0), Prior(0.3, lower=19.0), HELD] + 4 * [Prior(0.2, mean=0.0, scatter=0.1)])
    stretches = np.array([(0, beta_pixels, 3, 2), (beta_pixels, all_pixels, 5, 2)])
    profiles = Profiles(LYMAN_SERIES[:2].copy(), np.array([(0, 1, 2), (0, 1, 2)]), stretches, priors)
    fit = fit_profiles(pixels, fixed_tau, profiles, np.array([position, 20.5, np.log(28.0), 0, 0, 0, 0]))

Compiled code may call all of this. Give contiguous, writable float64 and int64 arrays, or it is compiled again.
"""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.cholesky import dot, inverse, solve
from qsoscan.physics.components import (
    LN_B,
    LOG_N,
    PARAMETER_COUNT,
    POSITION,
    Pixels,
    doppler_widths,
    observe_samples,
    shape_of,
)
from qsoscan.physics.voigt import attenuation, core_and_wing

# The fit ends when a step changes chi-squared by less than this, which is far below what decides a component,
CONVERGED_CHI2 = 0.1
# for each so many parameters,
CONVERGED_PARAMETERS = 20
# or after this many steps.
MAX_ITERATIONS = 25
# Marquardt's lambda starts low, for nearly a Gauss-Newton step.
FIRST_LAMBDA = 1e-3
# It is divided by this after a step that gains,
LAMBDA_FALL = 5
# and multiplied by this after one that does not,
LAMBDA_RISE = 8
# to at least this, as a smaller one would repeat the failed step.
MIN_LAMBDA_AFTER_FAILURE = 0.01
# Beyond this the steps are too short to matter.
MAX_LAMBDA = 1e4


class Prior(NamedTuple):
    """What is known of one parameter beforehand. The fitter takes an array of these, whose columns are named below."""

    max_step: float  # over which the model is nearly linear; zero holds the parameter at its starting value
    mean: float = 0.0  # of a Gaussian prior,
    scatter: float = np.inf  # and its sigma
    flat_below: float = False  # whether the prior acts only above its mean
    relative_to: float = -1  # if this is another parameter's index, the prior is on the excess over that one
    lower: float = -np.inf
    upper: float = np.inf
    max_error: float = 1e6  # no error is larger, which keeps the curvature invertible; it does not move the best fit


MAX_STEP, MEAN, SCATTER, FLAT_BELOW, RELATIVE_TO, LOWER, UPPER, MAX_ERROR = range(len(Prior._fields))
HELD = Prior(max_step=0.0)


class Profiles(NamedTuple):
    """What is to be fitted. Every line counts in every stretch that it reaches."""

    transitions: np.ndarray  # (lines, 3): rest wavelength, oscillator strength and decay rate
    indices: np.ndarray  # (lines, 3): which parameters are its POSITION, LOG_N and LN_B
    # (stretches, 4): the start and stop of its pixels, the index of its continuum's first term, and the number of
    # terms. Those are of Chebyshev polynomials from -1 to 1 across the stretch: an offset, a slope, and so on.
    stretches: np.ndarray
    priors: np.ndarray  # (parameters, 8): a `Prior` each


class Fit(NamedTuple):
    values: np.ndarray  # (parameters,)
    chi2: float  # with the priors
    curvature: np.ndarray  # (parameters, parameters): half the Hessian of chi-squared, so the inverse covariance
    model: np.ndarray  # for the pixels of the stretches, end to end


@compiled
def fit_profiles(pixels: Pixels, fixed_tau: np.ndarray, profiles: Profiles, start: np.ndarray) -> Fit:
    """Fit from the parameters `start`. `fixed_tau`, at `pixels.sample_position`, is that of all other absorption."""
    fit, gradient = Fit(start, np.inf, np.empty((0, 0)), np.empty(0)), np.empty(0)
    values, marquardt = start.copy(), FIRST_LAMBDA * LAMBDA_FALL
    tolerance = CONVERGED_CHI2 * max(start.size / CONVERGED_PARAMETERS, 1.0)
    for iteration in range(MAX_ITERATIONS + 1):
        trial, trial_gradient = _linearise(pixels, fixed_tau, profiles, values)
        gain = fit.chi2 - trial.chi2
        if gain > 0 or iteration == 0:
            fit, gradient, marquardt = trial, trial_gradient, marquardt / LAMBDA_FALL
        else:
            marquardt = max(LAMBDA_RISE * marquardt, MIN_LAMBDA_AFTER_FAILURE)
        if abs(gain) < tolerance or marquardt > MAX_LAMBDA:
            break
        values, expected_gain = _step(fit, gradient, profiles.priors, marquardt)
        if expected_gain < tolerance / 2:
            break
    return fit


@compiled
def covariance_of(fit: Fit) -> np.ndarray:
    """The (parameters, parameters) covariance. A held parameter has the square of its `max_error`, and no other."""
    return inverse(fit.curvature)


@compiled
def _step(fit: Fit, gradient: np.ndarray, priors: np.ndarray, marquardt: float) -> tuple[np.ndarray, float]:
    """The next parameters to try, and what the whole step would gain in chi-squared if the model were linear."""
    stiffened, values = fit.curvature.copy(), fit.values.copy()
    for index, value in enumerate(values):
        is_at_bound = value <= priors[index, LOWER] if gradient[index] < 0 else value >= priors[index, UPPER]
        stiffened[index, index] *= 1e12 if is_at_bound else 1 + marquardt
    step = solve(stiffened, gradient)
    for index, value in enumerate(values):
        limit = priors[index, MAX_STEP]
        if limit > 0:
            moved = value + min(max(step[index], -limit), limit)
            values[index] = min(max(moved, priors[index, LOWER]), priors[index, UPPER])
    return values, dot(step, gradient, 0, step.size)


@compiled
def _linearise(pixels: Pixels, fixed_tau: np.ndarray, profiles: Profiles, values: np.ndarray) -> tuple[Fit, np.ndarray]:
    """The fit that these parameters make, and half the downhill gradient of its chi-squared."""
    gradient, curvature = np.zeros(values.size), np.zeros((values.size, values.size))
    chi2, size, done = _add_priors(gradient, curvature, profiles.priors, values), 0, 0
    shapes = np.empty((len(profiles.indices), 5))
    for line, own in enumerate(profiles.indices):
        offset, depth, damping, b_kms, reach = shape_of(
            profiles.transitions[line], values[own[LOG_N]], values[own[LN_B]]
        )
        shape = shapes[line]
        shape[0], shape[1], shape[2], shape[3], shape[4] = values[own[POSITION]] + offset, depth, damping, b_kms, reach
    for stretch in profiles.stretches:
        size += stretch[1] - stretch[0]
    model = np.empty(size)
    for stretch in profiles.stretches:
        start, size = stretch[0], stretch[1] - stretch[0]
        if size == 0:
            continue
        jacobian, spans = _model_and_jacobian(pixels, fixed_tau, profiles, values, shapes, stretch, model[done:])
        weight, residual, weighted = pixels.weight[start:], np.empty(size), np.empty(size)
        for pixel in range(size):
            residual[pixel] = pixels.flux[start + pixel] - model[done + pixel]
            chi2 += weight[pixel] * residual[pixel] ** 2
        for one in range(len(spans)):
            index, first, last = spans[one, 0], spans[one, 1], spans[one, 2]
            for pixel in range(np.uint64(first), np.uint64(last)):
                weighted[pixel] = jacobian[one, pixel] * weight[pixel]
            gradient[index] += dot(weighted, residual, first, last)
            for other in range(one + 1):
                low, high = max(first, spans[other, 1]), min(last, spans[other, 2])
                if low < high:
                    shared = 0.0
                    for pixel in range(np.uint64(low), np.uint64(high)):
                        shared += weighted[pixel] * jacobian[other, pixel]
                    curvature[index, spans[other, 0]] += shared
                    curvature[spans[other, 0], index] += shared * (other != one)
        done += size
    return Fit(values, chi2, curvature, model), gradient


@compiled
def _model_and_jacobian(
    pixels: Pixels,
    fixed_tau: np.ndarray,
    profiles: Profiles,
    values: np.ndarray,
    shapes: np.ndarray,
    stretch: np.ndarray,
    model: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill one stretch's `model`. Return its derivatives, and for each the parameter and its first and last pixels.

    A line touches few pixels, and its derivatives are computed, and defined, only for those. `shapes` has each line's
    centre, and then the rest of its `Shape`.
    """
    start, size, first_term, terms = stretch[0], stretch[1] - stretch[0], stretch[2], stretch[3]
    per_pixel, kernel, taps = pixels.samples_per_pixel, pixels.kernel[start:], pixels.kernel.shape[1]
    samples = slice(start * per_pixel, (start + size - 1) * per_pixel + taps)
    position, tau = pixels.sample_position[samples], fixed_tau[samples].copy()
    lines, count = np.empty(len(shapes), np.int64), 0
    for line, shape in enumerate(shapes):
        lines[count] = line
        count += position[0] - shape[4] < shape[0] < position[-1] + shape[4]

    slopes = np.empty((PARAMETER_COUNT * count, position.size))
    spans = np.empty((PARAMETER_COUNT * count + terms, 3), np.int64)
    for place, line in enumerate(lines[:count]):
        shape, own = shapes[line], PARAMETER_COUNT * place
        centre, depth, damping, b_kms, reach_kms = shape[0], shape[1], shape[2], shape[3], shape[4]
        low, high = np.searchsorted(position, centre - reach_kms), np.searchsorted(position, centre + reach_kms)
        first, last = max((low - taps) // per_pixel + 1, 0), min((high - 1) // per_pixel + 1, size)
        for parameter in range(PARAMETER_COUNT):
            span = spans[own + parameter]
            span[0], span[1], span[2] = profiles.indices[line, parameter], first, last
            for sample in range(first * per_pixel, (last - 1) * per_pixel + taps):
                slopes[own + parameter, sample] = 0.0
        by_position, by_log_n, by_ln_b = slopes[own + POSITION], slopes[own + LOG_N], slopes[own + LN_B]
        for sample in range(np.uint64(low), np.uint64(high)):  # unsigned, so that the loop is vectorised
            x = doppler_widths(position[sample] - centre, b_kms)
            core, wing = core_and_wing(x, damping)
            tau[sample] += depth * (core + wing)
            # The wing falls about as 1 / x^2, and does not depend on b.
            by_position[sample] = depth * 2 * x * (core + wing / (x * x + 1)) / b_kms
            by_log_n[sample] = depth * (core + wing) * np.log(10)
            by_ln_b[sample] = depth * core * (2 * x * x - 1)
    transmitted = tau
    for sample in range(tau.size):
        transmitted[sample] = attenuation(tau[sample])
    observe_samples(kernel, per_pixel, transmitted, model[:size])

    jacobian, continuum, own = np.empty((len(spans), size)), np.empty(size), PARAMETER_COUNT * count
    ends = pixels.position[start], pixels.position[start + size - 1]
    for pixel in range(size):
        x = (2 * pixels.position[start + pixel] - ends[0] - ends[1]) / max(ends[1] - ends[0], 1.0)
        polynomial, previous, continuum[pixel] = 1.0, x, 1.0
        for term in range(terms):
            continuum[pixel] += values[first_term + term] * polynomial
            jacobian[own + term, pixel] = polynomial * model[pixel]
            polynomial, previous = 2 * x * polynomial - previous, polynomial
        model[pixel] *= continuum[pixel]
    for term in range(terms):
        spans[own + term, 0], spans[own + term, 1], spans[own + term, 2] = first_term + term, 0, size
    for row, span in enumerate(spans):
        if profiles.priors[span[0], MAX_STEP] == 0:
            span[2] = span[1]
        elif row < own and span[1] < span[2]:
            first, last, slope = span[1], span[2], slopes[row]
            for sample in range(np.uint64(first * per_pixel), np.uint64((last - 1) * per_pixel + taps)):
                slope[sample] *= -transmitted[sample]
            # One pixel's kernel is near enough for all of a derivative, and far quicker.
            _convolve(kernel[(first + last) // 2], per_pixel, slope[first * per_pixel :], jacobian[row, first:last])
            for pixel in range(np.uint64(first), np.uint64(last)):
                jacobian[row, pixel] *= continuum[pixel]
    return jacobian, spans


@compiled
def _convolve(taps: np.ndarray, samples_per_pixel: int, samples: np.ndarray, out: np.ndarray) -> None:
    if samples_per_pixel == 1:
        out[:] = 0.0
        for tap in range(taps.size):
            shifted = samples[tap:]
            for pixel in range(out.size):
                out[pixel] += taps[tap] * shifted[pixel]
    else:
        for pixel in range(out.size):
            out[pixel] = dot(taps, samples[pixel * samples_per_pixel :], 0, taps.size)


@compiled
def _add_priors(gradient: np.ndarray, curvature: np.ndarray, priors: np.ndarray, values: np.ndarray) -> float:
    """Add the priors of the free parameters to the gradient and curvature, and return their chi-squared."""
    chi2 = 0.0
    for index, prior in enumerate(priors):
        curvature[index, index] += 1 / prior[MAX_ERROR] ** 2
        other, weight = int(prior[RELATIVE_TO]), 1 / prior[SCATTER] ** 2
        departure = values[index] - prior[MEAN] - (values[other] if other >= 0 else 0.0)
        if prior[MAX_STEP] == 0 or (prior[FLAT_BELOW] and departure < 0):
            continue
        chi2 += weight * departure**2
        gradient[index] -= weight * departure
        curvature[index, index] += weight
        if other >= 0 and priors[other, MAX_STEP] > 0:
            gradient[other] += weight * departure
            curvature[other, other] += weight
            curvature[index, other] -= weight
            curvature[other, index] -= weight
    return chi2
