"""Each assigned line's own width: that of its feature if it is alone, and otherwise from a joint fit (blend_fit.py).

Where lines coincide, the pixels cannot divide them. Then what is known beforehand does: the strength that the judge
expects of each, and above all its sibling, another line of the same ion in the same system.
"""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.ions import ION_OF, OSCILLATOR, REST_WAVE
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.measure import blend_fit
from qsoscan.search.metals.measure.blend_fit import CENTRE, LN_AREA, LN_SIGMA, PARAMETERS, Prior, fit_blend
from qsoscan.search.metals.measure.pixels import WindowPixels

# Lines are blended if they are nearer than this many of their mean half-width, where 2% of each passes the middle.
BLENDED_HALF_WIDTHS = 2.5
# A longer chain, as in a BAL trough, is cut at its next feature. That bounds the cost of a fit.
MAX_BLEND_LINES = 12
# Outlying clouds may fall outside the window, so a width has this fractional error besides.
WINDOW_ERROR = 0.04
# Or they may lie under a neighbour. This fractional error is that of a line which makes half the absorption there.
OVERLAP_ERROR = 0.35
MIN_PURITY = 0.1  # where that error stops growing, at the size of the line itself

# The scatters of the priors are fitted to validation mocks. These are about what the networks expect:
AREA_SCATTER = 0.7  # of its logarithm
CENTRE_SCATTER = 0.4  # in sigmas
SIGMA_SCATTER = 0.25  # of its logarithm
# And these between siblings. That of the log of their ratio grows by this share of the log of their thin ratio.
RATIO_SCATTER, RATIO_SCATTER_SHARE = 0.05, 0.2
SIBLING_CENTRE_SCATTER = 0.12
SIBLING_SIGMA_SCATTER = 0.08
# Siblings of this mean width are half saturated: their ratio is the square root of the thin one.
HALF_SATURATED_KMS = 90.0
LN_STRENGTH = np.log(OSCILLATOR * REST_WAVE)


class OwnLines(NamedTuple):
    """Each assigned line without its neighbours. All are (assignments,), and errors are whole."""

    ew_kms: np.ndarray
    ew_err_kms: np.ndarray
    tau_kms: np.ndarray  # the integral of its apparent optical depth
    tau_err_kms: np.ndarray
    centre: np.ndarray  # on the spectrum's rest-frame grid
    purity: np.ndarray  # the share of the absorption at its pixels that is its own


@compiled
def separate_lines(
    assignments: np.ndarray, share: np.ndarray, measured: np.ndarray, pixels: WindowPixels, origin: np.ndarray
) -> OwnLines:
    """From the ASSIGNMENT rows, the `share` of its feature that each is expected to make, and their MEASUREMENTs.

    origin: (spectra,) as in PackedSpectra.
    """
    plain, own = _divide_by_share(assignments, share, measured), _divide_by_share(assignments, share, measured)
    start = 0
    while start < assignments.size:
        stop, is_named = start + 1, assignments[start].named
        while stop < assignments.size and _continues_blend(assignments[stop - 1], assignments[stop], stop - start):
            is_named |= assignments[stop].named
            stop += 1
        if stop - start > 1 and is_named:
            parameters, prior = _expectations(assignments, start, stop, share, plain, origin[assignments[start].row])
            first, last = pixels.first[assignments[start].feature], pixels.first[assignments[stop - 1].feature + 1]
            results = np.empty((stop - start, blend_fit.RESULTS))
            fit_blend(pixels, first, last, parameters, prior, results)
            for line in range(start, stop):
                _keep_fit(own, line, results[line - start], measured[assignments[line].feature])
        start = stop
    return own


@compiled
def _continues_blend(blue: np.void, red: np.void, lines: int) -> bool:
    is_near = red["centre"] - blue["centre"] < BLENDED_HALF_WIDTHS * (blue["half_width"] + red["half_width"]) / 2
    return red["feature"] == blue["feature"] or (is_near and red["row"] == blue["row"] and lines < MAX_BLEND_LINES)


@compiled
def _divide_by_share(assignments: np.ndarray, share: np.ndarray, measured: np.ndarray) -> OwnLines:
    fields = np.empty((5, assignments.size))
    own = OwnLines(fields[0], fields[1], fields[2], fields[3], fields[4], share.copy())
    for line in range(assignments.size):
        feature = measured[assignments[line].feature]
        own.ew_kms[line], own.tau_kms[line] = share[line] * feature.ew_kms, share[line] * feature.tau_kms
        own.ew_err_kms[line] = _whole_error(feature.ew_err_kms, feature.continuum_err_kms, own.ew_kms[line])
        own.tau_err_kms[line] = feature.tau_err_kms * own.ew_err_kms[line] / feature.ew_err_kms
        own.centre[line] = feature.centre
    return own


@compiled
def _keep_fit(own: OwnLines, line: int, fitted: np.ndarray, feature: np.void) -> None:
    ew_kms, purity = fitted[blend_fit.EW], fitted[blend_fit.PURITY]
    if feature["masked_share"] < 1 and purity > 0:  # or else no pixel has measured it
        overlap_kms = OVERLAP_ERROR * ew_kms * np.sqrt(max(1 - purity, 0) / max(purity, MIN_PURITY))
        error = _whole_error(
            np.hypot(fitted[blend_fit.EW_ERR], overlap_kms), purity * feature["continuum_err_kms"], ew_kms
        )
        own.ew_kms[line], own.ew_err_kms[line] = ew_kms, error
        own.tau_kms[line], own.tau_err_kms[line] = fitted[blend_fit.TAU], error * (fitted[blend_fit.TAU] / ew_kms) ** 2
        own.centre[line], own.purity[line] = fitted[blend_fit.FITTED_CENTRE], purity


@compiled
def _whole_error(noise_kms: float, continuum_err_kms: float, ew_kms: float) -> float:
    return np.sqrt(noise_kms**2 + continuum_err_kms**2 + (WINDOW_ERROR * ew_kms) ** 2)


@compiled
def _expectations(
    assignments: np.ndarray, start: int, stop: int, share: np.ndarray, plain: OwnLines, origin: int
) -> tuple[np.ndarray, Prior]:
    """The starting parameters of the blend from `start` to `stop`, and its prior."""
    count = PARAMETERS * (stop - start)
    parameters, prior = np.empty(count), Prior(np.zeros((count, count)), np.zeros(count))
    for line in range(start, stop):
        own, sigma = PARAMETERS * (line - start), assignments[line].half_width / SIGMAS_PER_HALF_WIDTH
        area_kms = _rough_area_kms(plain, share, line)
        parameters[own + LN_AREA], parameters[own + LN_SIGMA] = np.log(area_kms), np.log(sigma)
        parameters[own + CENTRE] = assignments[line].centre - origin
        _expect(prior, own + LN_AREA, parameters[own + LN_AREA], AREA_SCATTER)
        _expect(prior, own + CENTRE, parameters[own + CENTRE], CENTRE_SCATTER * sigma)
        _expect(prior, own + LN_SIGMA, parameters[own + LN_SIGMA], SIGMA_SCATTER)

        sibling, ratio_scatter, sibling_scatter = _best_sibling(assignments, line, share, plain)
        if sibling < 0:
            continue
        sibling_kms = _rough_area_kms(plain, share, sibling)
        ln_thin_ratio = LN_STRENGTH[assignments[line].transition] - LN_STRENGTH[assignments[sibling].transition]
        ln_ratio = ln_thin_ratio / (1 + np.sqrt(area_kms * sibling_kms) / HALF_SATURATED_KMS)
        apart = assignments[line].centre - assignments[sibling].centre
        if start <= sibling < stop:
            other, ln_wider = (
                PARAMETERS * (sibling - start),
                np.log(assignments[line].half_width / assignments[sibling].half_width),
            )
            _tie(prior, own + LN_AREA, other + LN_AREA, ln_ratio, ratio_scatter)
            _tie(prior, own + CENTRE, other + CENTRE, apart, SIBLING_CENTRE_SCATTER * sigma)
            _tie(prior, own + LN_SIGMA, other + LN_SIGMA, ln_wider, SIBLING_SIGMA_SCATTER)
        else:
            _expect(prior, own + LN_AREA, np.log(sibling_kms) + ln_ratio, np.hypot(ratio_scatter, sibling_scatter))
            if share[sibling] == 1:
                centre_scatter = sigma * np.hypot(SIBLING_CENTRE_SCATTER, sibling_scatter)
                _expect(prior, own + CENTRE, plain.centre[sibling] + apart, centre_scatter)
    return parameters, prior


@compiled
def _rough_area_kms(plain: OwnLines, share: np.ndarray, line: int) -> float:
    """A line's integrated optical depth, or its share of the error if that is more. It is finite and positive."""
    error_kms = share[line] * plain.ew_err_kms[line]
    return max(plain.tau_kms[line], error_kms if error_kms < np.inf else 1.0)


@compiled
def _best_sibling(assignments: np.ndarray, line: int, share: np.ndarray, plain: OwnLines) -> tuple[int, float, float]:
    """The sibling that says most of a line's strength, or -1; the log scatters of their ratio, and of the sibling."""
    best, best_ratio_scatter, best_scatter, own = -1, np.inf, np.inf, assignments[line]
    first = line
    while first > 0 and assignments[first - 1].row == own.row:
        first -= 1
    for sibling in range(first, assignments.size if own.system >= 0 else first):
        other = assignments[sibling]
        if other.row != own.row:
            break
        if other.system == own.system and ION_OF[other.transition] == ION_OF[own.transition] and sibling != line:
            thin = abs(LN_STRENGTH[own.transition] - LN_STRENGTH[other.transition])
            ratio_scatter = RATIO_SCATTER + RATIO_SCATTER_SHARE * thin
            noise = plain.tau_err_kms[sibling] / _rough_area_kms(plain, share, sibling)
            scatter = np.sqrt(noise**2 + (AREA_SCATTER * (1 - share[sibling])) ** 2)
            if ratio_scatter**2 + scatter**2 < best_ratio_scatter**2 + best_scatter**2:
                best, best_ratio_scatter, best_scatter = sibling, ratio_scatter, scatter
    return best, best_ratio_scatter, best_scatter


@compiled
def _expect(prior: Prior, index: int, mean: float, scatter: float) -> None:
    prior.curvature[index, index] += 1 / scatter**2
    prior.weighted_mean[index] += mean / scatter**2


@compiled
def _tie(prior: Prior, one: int, other: int, difference: float, scatter: float) -> None:
    """Expect one parameter to exceed another by so much. Each of two siblings does this, so it has half the weight."""
    weight = 0.5 / scatter**2
    prior.curvature[one, one] += weight
    prior.curvature[other, other] += weight
    prior.curvature[one, other] -= weight
    prior.curvature[other, one] -= weight
    prior.weighted_mean[one] += weight * difference
    prior.weighted_mean[other] -= weight * difference
