"""An automatic multi-component Voigt fit of a forest.

A window slides along the forest. At each place the components near its core are fitted together, and then components
are dropped from the core or added to it for as long as that lowers chi-squared plus a penalty for each component.
Rounding can tip such a choice, so even reordering the arithmetic here changes some catalogs.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from qsoscan.jit import compiled
from qsoscan.physics.components import (
    LN_B,
    LOG_N,
    LYMAN_ALPHA_ONLY,
    PARAMETER_COUNT,
    POSITION,
    Pixels,
    add_optical_depth,
    observed_transmission,
    optical_depth,
    pixel_widths,
    shape_of,
)
from qsoscan.physics.least_squares import LOWER, UPPER, Fit, Prior, Profiles, covariance_of, fit_profiles

# Per km/s: the accuracy of the fit's own model.
MODEL_SNR = 90.0
MIN_LOG_NHI = 11.0
# Weak priors matter where the data say little. The bounds are beyond any line of a forest.
HYDROGEN_PRIORS = np.array([
    Prior(max_step=25.0, max_error=40.0),
    # Ly-alpha alone hardly constrains a saturated line, so its column is drawn back towards where saturation starts.
    Prior(max_step=0.6, mean=14.3, scatter=1.0, flat_below=True, lower=MIN_LOG_NHI, upper=22.0, max_error=1.0),
    # About the forest's own distribution of b.
    Prior(max_step=0.5, mean=np.log(25.0), scatter=0.5, lower=np.log(3.0), upper=np.log(160.0), max_error=0.7),
    # The window's offset of the continuum is held close, lest it take the place of broad, weak lines.
    Prior(max_step=0.1, scatter=0.008),
])  # fmt: skip
LOWER_BOUNDS, UPPER_BOUNDS = HYDROGEN_PRIORS[:PARAMETER_COUNT, [LOWER, UPPER]].T

# The Bayesian information criterion: 3 parameters, times the log of the 55 or so pixels that bear on a line.
COMPONENT_CHI2 = 12.0
# A new component must gain this much more, since a place picked from the residuals has had many chances to fit noise.
SEARCH_CHI2 = 4.0

# The window's core, and its step. A wider one holds more of a blend, and is slower to fit.
CORE_KMS = 280.0
# Components are free to move if they reach within this margin of the core.
FREE_MARGIN_KMS = 50.0
# None whose centre is further than this from the core's is considered.
MAX_FREE_DISTANCE_KMS = 1000
# The window takes in their wings, but no further than this.
MAX_REACH_KMS = 3000.0
# These four bound the work in one window: the free components, the changes to them, and the trials for each change.
MAX_FREE_COMPONENTS = 14
MAX_CHANGES = 8
MAX_DROP_TRIALS = 3
MAX_ADD_TRIALS = 2

# A component whose log N is measured better than this is plainly needed, and is not tried for dropping.
MIN_DOUBTFUL_LOG_NHI_ERROR = 0.06
# Components this far outside the core are tried too, so that none on its edge escapes.
DROP_MARGIN_KMS = 10
# New components are sought with these b: a metal line's, and a narrow and a broad one of hydrogen.
SEARCH_B_KMS = (7.0, 16.0, 35.0)
# A residual must be this significant to be tried. A lower limit finds more blends, and costs more fits.
MIN_SEARCH_SIGMA = 2.1
# A new component starts with no more central optical depth than this, as the linear estimate fails for deep lines.
MAX_STARTING_DEPTH = 3.0
# After a failed trial, the next is at least this far away.
RETRY_DISTANCE_KMS = 25

# Pixels where the model transmits under this are black, and measure the zero level,
BLACK_TRANSMISSION = 0.01
# if there are this many of them,
MIN_BLACK_PIXELS = 15
# which is then moved by at most this share of the continuum.
MAX_ZERO_LEVEL = 0.1
# The continuum is corrected by the residuals under a Gaussian of this sigma, which is far wider than a line,
CONTINUUM_SMOOTHING_KMS = 500.0
# with a prior that it is right to this share,
CONTINUUM_PRIOR = 0.01
# and by no more than this.
MAX_CONTINUUM_CORRECTION = 0.2
# For that the pixels are first summed in bins.
BINS_PER_SIGMA = 5
# The noise is measured in bins this wide, because neighbouring pixels often share theirs.
NOISE_BIN_KMS = 15.0
# The residuals show this share of it, as the components absorb the rest.
FITTED_NOISE_SHARE = 0.92
# The errors are scaled by a factor within this range, lest a failed fit pass for noise.
NOISE_SCALE_RANGE = (0.7, 3.0)


class ForestFit(NamedTuple):
    components: np.ndarray  # (components, 3), in order of position
    errors: np.ndarray  # (components, 3), one sigma of each parameter with its neighbours free


def fit_forest(
    pixels: Pixels, components: np.ndarray, max_snr: float, may_add: bool = True, sweeps: int = 2
) -> ForestFit:
    """Fit a forest that has no other absorption, starting from some `components`, which may be none."""
    no_tau = np.zeros(pixels.sample_position.size)
    for sweep in range(sweeps):
        if sweep:
            pixels = recalibrate(pixels, optical_depth(pixels.sample_position, components), max_snr)[0]
        components, errors = sweep_forest(limit_snr(pixels, max_snr), no_tau, components, sweep, may_add=may_add)
    return ForestFit(components, errors)


def limit_snr(pixels: Pixels, max_snr: float) -> Pixels:
    """No km/s of spectrum counts for more than `max_snr`, which stands for all that the model leaves out."""
    return pixels._replace(weight=np.minimum(pixels.weight, max_snr**2 * pixel_widths(pixels.position)))


def recalibrate(pixels: Pixels, tau: np.ndarray, max_snr: float) -> tuple[Pixels, np.ndarray]:
    """The pixels with the zero level, continuum and noise that their residuals show, and that continuum."""
    model = observed_transmission(pixels, tau)
    flux, weight, step_kms = pixels.flux, pixels.weight, np.median(np.diff(pixels.position))
    black = (model < BLACK_TRANSMISSION) & (weight > 0)
    if black.sum() >= MIN_BLACK_PIXELS:
        zero = np.clip(np.median((flux - model)[black]), -MAX_ZERO_LEVEL, MAX_ZERO_LEVEL)
        flux = (flux - zero) / (1 - zero)
    continuum = residual_continuum(limit_snr(pixels, max_snr)._replace(flux=flux), model, CONTINUUM_SMOOTHING_KMS)
    flux, weight = flux / continuum, weight * continuum**2
    noise_scale = _noise_scale(flux - model, weight, max(round(NOISE_BIN_KMS / step_kms), 1))
    return pixels._replace(flux=flux, weight=weight / noise_scale**2), continuum


def residual_continuum(pixels: Pixels, model: np.ndarray, sigma_kms: float) -> np.ndarray:
    """The least-squares factor from the model to the flux, under a Gaussian of unit peak around each pixel."""
    place = (pixels.position - pixels.position[0]) / sigma_kms * BINS_PER_SIGMA
    area = np.sqrt(2 * np.pi) * BINS_PER_SIGMA
    weighted_residual, total_weight = (
        area * gaussian_filter1d(np.bincount(place.astype(int), pixels.weight * model * part), BINS_PER_SIGMA)
        for part in (pixels.flux - model, model)
    )
    correction = (weighted_residual / (total_weight + CONTINUUM_PRIOR**-2)).clip(
        -MAX_CONTINUUM_CORRECTION, MAX_CONTINUUM_CORRECTION
    )
    return 1 + np.interp(place, np.arange(correction.size) + 0.5, correction)


def _noise_scale(residual: np.ndarray, weight: np.ndarray, bin_pixels: int) -> float:
    """The true noise over the stated one, from the median absolute deviation of binned residuals."""
    starts = np.arange(0, residual.size, bin_pixels)
    total = np.add.reduceat(weight, starts)
    deviates = np.add.reduceat(weight * residual, starts)[total > 0] / np.sqrt(total[total > 0])
    return np.clip(1.483 * np.median(np.abs(deviates)) / FITTED_NOISE_SHARE, *NOISE_SCALE_RANGE)


def sweep_forest(
    pixels: Pixels,
    fixed_tau: np.ndarray,
    components: np.ndarray,
    sweep: int,
    log_odds: np.ndarray | float = 0.0,
    may_add: bool = True,
) -> ForestFit:
    """Pass the window along the forest once. `fixed_tau` is that of all other absorption, at the pixels' samples.

    Each `sweep` is half a core out of step with the last, so that no blend is always on an edge.
    `log_odds`, for each pixel, is any other evidence that a component is centred there.
    """
    penalty = COMPONENT_CHI2 - 2 * np.broadcast_to(log_odds, pixels.position.shape)
    start = pixels.position[0] - CORE_KMS * (0.5 * sweep % 1 + 0.1)
    core_starts = np.arange(start, pixels.position[-1] + FREE_MARGIN_KMS, CORE_KMS)
    tau = fixed_tau + optical_depth(pixels.sample_position, components)
    hydrogen = Profiles(LYMAN_ALPHA_ONLY, np.empty((0, 3), int), np.empty((0, 4), int), HYDROGEN_PRIORS)
    components, errors = _sweep(pixels, tau, np.ascontiguousarray(components), penalty, core_starts, may_add, hydrogen)
    order = np.argsort(components[:, POSITION])
    return ForestFit(components[order], errors[order])


@compiled
def _sweep(
    pixels: Pixels,
    tau: np.ndarray,
    components: np.ndarray,
    penalty: np.ndarray,
    core_starts: np.ndarray,
    may_add: bool,
    hydrogen: Profiles,
) -> tuple[np.ndarray, np.ndarray]:
    errors, alpha = np.ones(components.shape), hydrogen.transitions
    for core_start in core_starts:
        is_free, first, last = _choose_window(pixels, components, alpha[0], core_start)
        if last - first < PARAMETER_COUNT:
            continue
        before, errors_before = _rows(components, is_free, True), _rows(errors, is_free, True)
        add_optical_depth(tau, pixels.sample_position, before, alpha, -1.0)
        best, best_errors, least_chi2, trials, changes = before, errors_before, np.inf, [before], 0
        while len(trials) and changes <= MAX_CHANGES:
            profiles, start = _window_profiles(trials.pop(0), first, last, hydrogen)
            fit = fit_profiles(pixels, tau, profiles, start)
            fitted, chi2 = fit.values[:-1].reshape(-1, PARAMETER_COUNT), fit.chi2
            for component in fitted:
                chi2 += penalty[min(np.searchsorted(pixels.position, component[POSITION]), penalty.size - 1)]
            if chi2 + SEARCH_CHI2 * (len(fitted) > len(best)) < least_chi2:
                best, best_errors, least_chi2, changes = fitted, _errors_of(fit), chi2, changes + 1
                trials = _without_doubtful(best, best_errors, core_start)
                if may_add:
                    _add_at_residuals(trials, best, pixels, fit.model, first, alpha[0], core_start)
        add_optical_depth(tau, pixels.sample_position, best, alpha, 1.0)
        _keep_earlier_errors(best, best_errors, before, errors_before, core_start)
        components = _stacked(_rows(components, is_free, False), best)
        errors = _stacked(_rows(errors, is_free, False), best_errors)
    return components, errors


@compiled
def _rows(table: np.ndarray, marks: np.ndarray, wanted: bool) -> np.ndarray:
    """`table[marks == wanted]`, which is slow to compile."""
    chosen, count = np.empty(table.shape), 0
    for row in range(len(table)):
        for column in range(PARAMETER_COUNT):
            chosen[count, column] = table[row, column]
        count += marks[row] == wanted
    return chosen[:count]


@compiled
def _stacked(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`np.concatenate((top, bottom))`, likewise."""
    table = np.empty((len(top) + len(bottom), PARAMETER_COUNT))
    for row in range(len(table)):
        for column in range(PARAMETER_COUNT):
            table[row, column] = top[row, column] if row < len(top) else bottom[row - len(top), column]
    return table


@compiled
def _window_profiles(components: np.ndarray, first: int, last: int, hydrogen: Profiles) -> tuple[Profiles, np.ndarray]:
    """What the fitter is to fit, and its start: each component's parameters in turn, and the continuum's offset."""
    size = components.size
    transitions, start = np.empty((len(components), 3)), np.zeros(size + 1)
    priors, stretches = np.empty((size + 1, hydrogen.priors.shape[1])), np.empty((1, 4), np.int64)
    for index in range(size + 1):
        line, parameter = divmod(index, PARAMETER_COUNT)
        for column in range(priors.shape[1]):
            priors[index, column] = hydrogen.priors[parameter if index < size else -1, column]
        if index < size:
            start[index], transitions[line, parameter] = components[line, parameter], hydrogen.transitions[0, parameter]
    stretches[0, 0], stretches[0, 1], stretches[0, 2], stretches[0, 3] = first, last, size, 1
    return Profiles(transitions, np.arange(size).reshape(-1, PARAMETER_COUNT), stretches, priors), start


@compiled
def _errors_of(fit: Fit) -> np.ndarray:
    covariance, errors = covariance_of(fit), np.empty(fit.values.size - 1)
    for index in range(errors.size):
        errors[index] = np.sqrt(covariance[index, index])
    return errors.reshape(-1, PARAMETER_COUNT)


@compiled
def _keep_earlier_errors(
    components: np.ndarray, errors: np.ndarray, before: np.ndarray, errors_before: np.ndarray, core_start: float
) -> None:
    """Behind the core some neighbours are fixed again, so there the errors from the last window are a floor."""
    for line, component in enumerate(components):
        if component[POSITION] < core_start and len(before):
            nearest = np.argmin(np.abs(before[:, POSITION] - component[POSITION]))
            for parameter in range(PARAMETER_COUNT):
                errors[line, parameter] = max(errors[line, parameter], errors_before[nearest, parameter])


@compiled
def _choose_window(
    pixels: Pixels, components: np.ndarray, alpha: np.ndarray, core_start: float
) -> tuple[np.ndarray, int, int]:
    """Which components are free, and the start and stop of the pixels that they and the core bear on."""
    middle, distance, reach = core_start + CORE_KMS / 2, np.full(len(components) + 1, np.inf), np.empty(len(components))
    for line, component in enumerate(components):
        if abs(component[POSITION] - middle) < MAX_FREE_DISTANCE_KMS:
            shape = shape_of(alpha, component[LOG_N], component[LN_B])
            # From its edge, which for a strong line is where the optical depth has fallen to a third.
            distance[line] = abs(component[POSITION] - middle) - shape.b_kms * np.sqrt(np.log(3 + 3 * shape.depth))
            reach[line] = min(shape.reach_kms, MAX_REACH_KMS) + FREE_MARGIN_KMS
    is_free = np.zeros(len(components), np.bool_)
    start, stop = core_start - 2 * FREE_MARGIN_KMS, core_start + CORE_KMS + 2 * FREE_MARGIN_KMS
    for _ in range(MAX_FREE_COMPONENTS):
        line = int(np.argmin(distance))
        if distance[line] >= CORE_KMS / 2 + FREE_MARGIN_KMS:
            break
        is_free[line], distance[line], centre = True, np.inf, components[line, POSITION]
        start, stop = min(start, centre - reach[line]), max(stop, centre + reach[line])
    return is_free, int(np.searchsorted(pixels.position, start)), int(np.searchsorted(pixels.position, stop))


@compiled
def _without_doubtful(components: np.ndarray, errors: np.ndarray, core_start: float) -> list[np.ndarray]:
    """Trials, each without one of the core's worst measured components."""
    trials, doubt = [components][:0], np.zeros(len(components) + 1)
    for line, component in enumerate(components):
        if abs(component[POSITION] - core_start - CORE_KMS / 2) <= CORE_KMS / 2 + DROP_MARGIN_KMS:
            doubt[line] = -errors[line, LOG_N]
    for _ in range(MAX_DROP_TRIALS):
        line = int(np.argmin(doubt))
        if -doubt[line] < MIN_DOUBTFUL_LOG_NHI_ERROR:
            break
        trials.append(_without(components, line))
        doubt[line] = 0
    return trials


@compiled
def _without(components: np.ndarray, line: int) -> np.ndarray:
    """The other components. If the nearest overlaps this one, it takes on the column, centre and width of the pair."""
    dropped, others = components[line], _stacked(components[:line], components[line + 1 :])
    nearest, least = -1, 1.0
    for index, other in enumerate(others):
        separation = abs(other[POSITION] - dropped[POSITION]) / (np.exp(other[LN_B]) + np.exp(dropped[LN_B]))
        if separation < least:
            nearest, least = index, separation
    if nearest >= 0:
        merge_into(others[nearest], dropped)
    return others


@compiled
def merge_into(host: np.ndarray, dropped: np.ndarray) -> None:
    """Give the component `host` the column, centre and width that it has together with another."""
    apart = host[POSITION] - dropped[POSITION]
    share = 1 / (1 + 10 ** (host[LOG_N] - dropped[LOG_N]))  # the dropped one's, of their column
    b_squared = (1 - share) * np.exp(2 * host[LN_B]) + share * np.exp(2 * dropped[LN_B])
    host[LN_B] = 0.5 * np.log(b_squared + 2 * share * (1 - share) * apart**2)
    host[POSITION] -= share * apart
    host[LOG_N] = np.log10(10 ** host[LOG_N] + 10 ** dropped[LOG_N])


@compiled
def _add_at_residuals(
    trials: list[np.ndarray],
    components: np.ndarray,
    pixels: Pixels,
    model: np.ndarray,
    first: int,
    alpha: np.ndarray,
    core_start: float,
) -> None:
    """Append trials, each with a new component where the core has the most unexplained absorption."""
    window = slice(first, first + model.size)
    scores, candidates = _match_residuals(
        pixels.position[window], pixels.flux[window], pixels.weight[window], model, alpha, core_start
    )
    for _ in range(MAX_ADD_TRIALS):
        best = np.argmin(scores)
        if -scores[best] < MIN_SEARCH_SIGMA:
            break
        trials.append(_stacked(components, candidates[best : best + 1]))
        for place, candidate in enumerate(candidates):
            scores[place] *= abs(candidate[POSITION] - candidates[best, POSITION]) >= RETRY_DISTANCE_KMS


@compiled
def _match_residuals(
    position: np.ndarray, flux: np.ndarray, weight: np.ndarray, model: np.ndarray, alpha: np.ndarray, core_start: float
) -> tuple[np.ndarray, np.ndarray]:
    """A matched filter: for each pixel of the core, minus the significance of the best new component, and that one.

    A thin line of central depth t and profile p lowers the model by t p model, so its t is a linear least-squares fit.
    """
    first, last = int(np.searchsorted(position, core_start)), int(np.searchsorted(position, core_start + CORE_KMS))
    # One more than the pixels, so that even an empty core has a best.
    scores, candidates = np.zeros(last - first + 1), np.zeros((last - first + 1, PARAMETER_COUNT))
    step_kms = pixel_widths(position)[min((first + last) // 2, position.size - 1)]
    for b_kms in SEARCH_B_KMS:
        reach = min(int(2 * b_kms / step_kms) + 1, position.size)
        profile, depth_at_13 = np.empty(2 * reach + 1), shape_of(alpha, 13.0, np.log(b_kms)).depth
        for tap in range(profile.size):
            profile[tap] = np.exp(-(((tap - reach) * step_kms / b_kms) ** 2))
        for centre in range(first, last):
            signal, variance = 0.0, 1e-9
            for pixel in range(max(centre - reach, 0), min(centre + reach + 1, position.size)):
                lowered = profile[pixel - centre + reach] * model[pixel]
                signal += lowered * weight[pixel] * (model[pixel] - flux[pixel])
                variance += lowered**2 * weight[pixel]
            if -signal / np.sqrt(variance) < scores[centre - first]:
                scores[centre - first], found = -signal / np.sqrt(variance), candidates[centre - first]
                log_nhi = 13 + np.log10(min(signal / variance, MAX_STARTING_DEPTH) / depth_at_13)
                found[POSITION], found[LOG_N], found[LN_B] = position[centre], max(log_nhi, MIN_LOG_NHI), np.log(b_kms)
    return scores, candidates
