"""Column densities, and the evidence that they are saturated.

A line's apparent optical depth gives its column if it is thin or resolved:

    N = integral(tau dv) / (TAU_KMS_PER_COLUMN f wavelength).

Narrow clouds hide more than that, and a stronger line hides more than a weaker one. So an ion's lines are fitted with
the curve of growth of one cloud, at each of several central optical depths. Those are weighed by how well they give the
lines' ratios, and by how saturated a line of its strength and breadth usually is at that resolution.
"""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import TAU_KMS_PER_COLUMN
from qsoscan.physics.ions import OSCILLATOR, PHASE, REST_WAVE, Phase
from qsoscan.search.metals.measure.sums import quick_exp

# The trial depths at the centre of an ion's strongest measured line.
LN_DEPTHS = np.linspace(np.log(0.05), np.log(1000.0), 16)
# The next numbers are fitted to validation mocks. Unresolved clouds typically reach a depth of one at this width,
UNIT_DEPTH_KMS = np.where(PHASE == Phase.LOW, 11.0, 20.0)
# lines wider than this grow by adding clouds and not depth,
MANY_CLOUDS_KMS = 280.0
# a line is as much shallower as its sigma is over the usual one, which is this plus this share of its width,
USUAL_SIGMA_KMS, USUAL_SIGMA_SHARE = 7.0, 0.34
# and the depth's logarithm has this scatter, with the tails of Student's t of five degrees.
LN_DEPTH_SCATTER = 1.0
# Real lines are several clouds, so what one cloud would hide is in error by this share.
HIDDEN_ERROR = 0.5
# A line spread with a smaller sigma than this resolves most clouds, and leaves less hidden.
CLOUD_SIGMA_KMS = 8.0
# The line that bounds a column from below is that whose apparent column is largest, less this many errors.
BOUND_SIGMA = 2.0
# The column is saturated if even the weaker line hides this many dex, as under a doublet ratio of 1.5, at these odds.
SATURATED_DEX, SATURATED_PROBABILITY = 0.15, 0.75

STRENGTH = TAU_KMS_PER_COLUMN * OSCILLATOR * REST_WAVE


def _curves_of_growth() -> np.ndarray:
    """(strongest transition, transition, depth): the share of a line's optical depth that shows in its width."""
    x, depths = np.linspace(-5, 5, 101), np.geomspace(1e-5, 1e6, 400)
    showing = -np.expm1(-np.outer(depths, np.exp(-x * x))).sum(axis=1) / np.exp(-x * x).sum() / depths
    return np.interp(np.log(STRENGTH / STRENGTH[:, None])[..., None] + LN_DEPTHS, np.log(depths), showing)


SHOWING = _curves_of_growth()
HIDDEN_DEX = -np.log10(SHOWING)


@compiled
def column_densities(
    first: np.ndarray,
    transition: np.ndarray,
    tau_kms: np.ndarray,
    tau_err_kms: np.ndarray,
    sigma_kms: np.ndarray,
    lsf_sigma_kms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each absorber's log10 column in cm^-2, its error, and whether it is saturated, and so only a lower limit.

    first: (absorbers,) where each one's lines start, strongest first.
    sigma_kms, lsf_sigma_kms: (absorbers,) its own velocity width, and the instrument's.
    The others have a value for each line. The column is NaN if the lines show no absorption.
    """
    log_n, log_n_err = np.full(first.size, np.nan), np.full(first.size, np.nan)
    is_saturated, work = np.zeros(first.size, np.bool_), np.empty((3, LN_DEPTHS.size))
    for absorber in range(first.size):
        own = slice(first[absorber], first[absorber + 1] if absorber + 1 < first.size else transition.size)
        log_n[absorber], log_n_err[absorber], is_saturated[absorber] = _column(
            transition[own], tau_kms[own], tau_err_kms[own], sigma_kms[absorber], lsf_sigma_kms[absorber], work
        )
    return log_n, log_n_err, is_saturated


@compiled
def _column(
    transition: np.ndarray,
    tau_kms: np.ndarray,
    tau_err_kms: np.ndarray,
    sigma_kms: float,
    lsf_sigma_kms: float,
    work: np.ndarray,
) -> tuple[float, float, bool]:
    # At each depth, the best column is signal / weight, and it lowers chi-squared by signal^2 / weight.
    signal, weight, odds, strongest = work[0], work[1], work[2], transition[0]
    signal[:], weight[:] = 0, 0
    bound, best_bound = 0, -np.inf
    for line in range(transition.size):
        if tau_err_kms[line] < np.inf:
            column, error = tau_kms[line] / STRENGTH[transition[line]], tau_err_kms[line] / STRENGTH[transition[line]]
            showing = SHOWING[strongest, transition[line]]
            for depth in range(LN_DEPTHS.size):
                signal[depth] += showing[depth] * column / error**2
                weight[depth] += (showing[depth] / error) ** 2
            if column - BOUND_SIGMA * error > best_bound:
                bound, best_bound = line, column - BOUND_SIGMA * error
    if not signal.min() > 0:
        return np.nan, np.nan, False

    middle = LN_DEPTHS.size // 3
    width_kms = signal[middle] / weight[middle] * STRENGTH[strongest] * SHOWING[strongest, strongest, middle]
    usual_ln_depth = np.log(_usual_depth(strongest, width_kms, sigma_kms, lsf_sigma_kms))
    for depth in range(LN_DEPTHS.size):
        odds[depth] = signal[depth] ** 2 / weight[depth]
    best_gain = odds.max()
    for depth in range(LN_DEPTHS.size):
        tail = 1 + ((LN_DEPTHS[depth] - usual_ln_depth) / LN_DEPTH_SCATTER) ** 2 / 5
        odds[depth] = quick_exp((odds[depth] - best_gain) / 2) / tail**3

    total = mean = mean_square = hidden = saturated = 0.0
    weaker = transition[max(bound, min(1, transition.size - 1))]
    for depth in range(LN_DEPTHS.size):
        log_n = np.log(np.float32(signal[depth] / weight[depth])) / np.log(10)
        total += odds[depth]
        mean += odds[depth] * log_n
        mean_square += odds[depth] * (log_n**2 + weight[depth] / (signal[depth] * np.log(10)) ** 2)
        hidden += odds[depth] * HIDDEN_DEX[strongest, weaker, depth]
        saturated += odds[depth] * (HIDDEN_DEX[strongest, weaker, depth] > SATURATED_DEX)
    mean, hidden = mean / total, hidden / total
    if saturated > SATURATED_PROBABILITY * total and best_bound > 0:
        error = tau_err_kms[bound] / tau_kms[bound] / np.log(10)
        # Less its error, as noise would otherwise lift one limit in ten over the truth.
        return np.log10((tau_kms[bound] - tau_err_kms[bound]) / STRENGTH[transition[bound]]), error, True
    return mean, np.sqrt(max(mean_square / total - mean**2, 0) + (HIDDEN_ERROR * hidden) ** 2), False


@compiled
def _usual_depth(transition: int, width_kms: float, sigma_kms: float, lsf_sigma_kms: float) -> float:
    unresolved_kms = width_kms * lsf_sigma_kms / np.hypot(lsf_sigma_kms, CLOUD_SIGMA_KMS)
    depth = unresolved_kms / UNIT_DEPTH_KMS[transition] / (1 + unresolved_kms / MANY_CLOUDS_KMS)
    return depth * (USUAL_SIGMA_KMS + USUAL_SIGMA_SHARE * width_kms) / max(sigma_kms, CLOUD_SIGMA_KMS)
